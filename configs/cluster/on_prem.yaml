# A Ray cluster on your own machines. Fill in `provider` and `auth`, then, from the root of the checkout:
# `ray up configs/cluster/on_prem.yaml`. docs/cluster.md has the steps.
#
# Each machine needs sshd, rsync, make, `python3` 3.11 or later with venv and headers, and for GPUs a driver for CUDA 13.
# Ray's nodes listen on all their interfaces: keep them on a private network.
#
# Ray finds each machine's CPUs and GPUs, and any machine may train and score. To give one a single role, or other
# counts, put a line like this in its ~/.bashrc:
#   export RAY_OVERRIDE_RESOURCES='{"scorer": 100, "CPU": 8}'
cluster_name: stealthrl

# `ray up` copies your ~/.ray/auth_token, which it creates if need be, to the head over SSH. The head passes it on.
auth_mode: token

provider:
  type: local
  head_ip: HEAD_ADDRESS
  worker_ips: [WORKER_1_ADDRESS, WORKER_2_ADDRESS]

auth:
  ssh_user: USER
  # Copied to the head, which logs in to the workers with it: make one for this cluster alone, with no passphrase.
  ssh_private_key: ~/.ssh/stealthrl

file_mounts:
  ~/stealthrl: .
  # Makes `ray up` fail in any other folder, before it uploads that folder.
  ~/stealthrl/stealthrl_jobs: stealthrl_jobs
rsync_exclude: [/.venv*, /runs, /.git]
rsync_filter: [.gitignore]

setup_commands:
  - make -C ~/stealthrl install
  - line='export PATH="$HOME/stealthrl/.venv/bin:$PATH"'; grep -qxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >> ~/.bashrc

# `ray up` sets OMP_NUM_THREADS=1, which would hold every actor to one thread whatever CPUs it asks for.
# Even with usage stats off Ray reports that they are off, hence the dead address.
# `ray job stop` waits a minute, not three seconds, so that the job can save a checkpoint.
# Autoscaler v2 leaves some of the `local` provider's workers unstarted.
# Serve packs replicas, as the placement check does: spread, their fractions would each take a card from training.
head_start_ray_commands:
  - ray stop
  - >-
    [ -n "$RAY_OVERRIDE_RESOURCES" ] || export RAY_OVERRIDE_RESOURCES='{"trainer": 100, "scorer": 100}';
    ulimit -n 65536; unset OMP_NUM_THREADS;
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    RAY_JOB_STOP_WAIT_TIME_S=60 RAY_enable_autoscaler_v2=0 RAY_SERVE_USE_PACK_SCHEDULING_STRATEGY=1
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    [ -n "$RAY_OVERRIDE_RESOURCES" ] || export RAY_OVERRIDE_RESOURCES='{"trainer": 100, "scorer": 100}';
    ulimit -n 65536; unset OMP_NUM_THREADS; RAY_USAGE_STATS_ENABLED=0 ray start --address=$RAY_HEAD_IP:6379
