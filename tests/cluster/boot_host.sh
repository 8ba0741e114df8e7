#!/usr/bin/env bash
# PID 1 of a test host, in fresh namespaces: boot_host.sh NAME DISK PYTHON_PREFIX SITE_PACKAGES
# The host lives until its standard input closes, so it cannot outlive the tests, however they end.
set -euo pipefail
name=$1 disk=$2 python_prefix=$3 site_packages=$4

share_read_only() {
    mkdir -p ".$2"
    mount --bind -o ro "$1" ".$2"
}

# The root starts empty, so the host sees nothing of this machine but what is listed here.
mount -t tmpfs -o mode=755 root "$disk/root"
cd "$disk/root"
mkdir -p dev/pts dev/shm home proc run/sshd tmp var/tmp machine
for folder in /usr /etc /bin /sbin /lib /lib64 "$python_prefix"; do
    if [ -d "$folder" ]; then share_read_only "$folder" "$folder"; fi
done
share_read_only "$site_packages" /opt/site-packages
share_read_only "$disk/sshd" /opt/sshd
mkdir sys
mount -t sysfs -o ro sys sys
mount -t proc proc proc
mount --bind "$disk/home" home
mount --bind "$disk/tmp" tmp
for file in "$disk"/etc/*; do
    mount --bind "$file" "etc/${file##*/}"
done
mount -t tmpfs no-profiles etc/profile.d

for device in null zero full random urandom tty; do
    touch "dev/$device"
    mount --bind "/dev/$device" "dev/$device"
done
mount -t tmpfs shm dev/shm
mount -t devpts -o newinstance,ptmxmode=666 pts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

pivot_root . machine
cd /
umount --lazy /machine

echo "$name" >/proc/sys/kernel/hostname
ip link set lo up
/usr/sbin/sshd -f /opt/sshd/config -E /tmp/sshd.log
echo booted

# Bash reaps orphans while it waits for a child.
cat >/dev/null
exit
