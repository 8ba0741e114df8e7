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

# Only what the install needs, by name: a checkout also holds your texts and results, and Ray reads all under a mount.
file_mounts:
  ~/stealthrl/Makefile: Makefile
  ~/stealthrl/pyproject.toml: pyproject.toml
  ~/stealthrl/README.md: README.md
  ~/stealthrl/LICENSE: LICENSE
  ~/stealthrl/requirements/lock.txt: requirements/lock.txt
  ~/stealthrl/stealthrl: stealthrl
  ~/stealthrl/learner: learner
  ~/stealthrl/reward_serving: reward_serving
  ~/stealthrl/actors: actors
  ~/stealthrl/stealthrl_jobs: stealthrl_jobs
  ~/stealthrl/configs/aggressive.yaml: configs/aggressive.yaml
  ~/stealthrl/configs/bench.yaml: configs/bench.yaml
  ~/stealthrl/configs/cluster.yaml: configs/cluster.yaml
  ~/stealthrl/configs/conservative.yaml: configs/conservative.yaml
  ~/stealthrl/configs/cpu.yaml: configs/cpu.yaml
  ~/stealthrl/configs/demo.yaml: configs/demo.yaml
  ~/stealthrl/configs/fairness_first.yaml: configs/fairness_first.yaml
  ~/stealthrl/configs/gpu.yaml: configs/gpu.yaml
  ~/stealthrl/configs/stealthrl_small.yaml: configs/stealthrl_small.yaml
  ~/stealthrl/configs/sweeps/fairness.yaml: configs/sweeps/fairness.yaml
  ~/stealthrl/configs/sweeps/kl.yaml: configs/sweeps/kl.yaml
  ~/stealthrl/configs/sweeps/method.yaml: configs/sweeps/method.yaml
  ~/stealthrl/configs/sweeps/minimums.yaml: configs/sweeps/minimums.yaml
  ~/stealthrl/configs/sweeps/presets.yaml: configs/sweeps/presets.yaml
  ~/stealthrl/configs/sweeps/rewards.yaml: configs/sweeps/rewards.yaml
  ~/stealthrl/configs/sweeps/seeds.yaml: configs/sweeps/seeds.yaml

# Each package's .rsync-exclude excludes everything, and a "+" rule here overrides it.
# An exclusion here would also apply to `ray rsync-down`, and so to your results.
rsync_filter: [.rsync-exclude]
rsync_exclude: [
  + /.rsync-exclude, + /py.typed, + *.py, + *.jinja, + /data/sample.jsonl, + /data/held_back.jsonl,
  + /attacks/synonyms.txt, + /meaning/measured.json, + /evaluation/report/,
  + /api/, + /attacks/, + /cli/, + /config/, + /data/, + /data/formats/, + /engines/, + /evaluation/, + /hardening/,
  + /meaning/, + /models/, + /output/, + /rewards/, + /runtime/, + /scorers/, + /scoring/, + /sweeps/, + /training/,
]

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
