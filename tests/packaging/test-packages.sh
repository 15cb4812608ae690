#!/usr/bin/env bash
# The tarball and the .deb, unpacked into a folder; the system's tools are stand-ins.
# shellcheck source=tests/packaging/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

cpack --config "$build/CPackConfig.cmake" -B "$scratch" >cpack.log
mkdir tarball
tar -xzf colld-*.tar.gz -C tarball --strip-components 1
serve tarball/bin/colld "$scratch/tarball.sock"
tarball/bin/collctl --socket tarball.sock status >/dev/null

need dpkg-deb
dpkg-deb --extract colld_*.deb system
dpkg-deb --control colld_*.deb control
dpkg-deb --field colld_*.deb Depends Pre-Depends Recommends >relations
refuses 1 "" grep -iE 'nvidia|cuda|nccl' relations

echo "The package serves host memory."
serve system/usr/bin/colld "$COLLD_SOCKET"
system/usr/bin/collctl bench --memory host --sizes 4K --iterations 2 >bench.log

mkdir tools
for tool in getent groupadd useradd systemctl deb-systemd-helper deb-systemd-invoke; do
    cat >tools/$tool <<END
#!/bin/sh
echo $tool "\$@" >>"$scratch/calls.log"
case "$tool \$*" in getent* | *is-active*) [ -e "$scratch/is-upgrade" ] ;; esac
END
    chmod +x tools/$tool
done
maintain() {
    : >calls.log
    DPKG_ROOT=$scratch/system PATH=$scratch/tools:$PATH control/"$1" "${@:2}"
}
config=system/etc/colld/colld.json
mkdir -p system/run/systemd/system

echo "Installing makes the user and a valid configuration, and starts the service."
maintain postinst configure ""
grep -q '^useradd --system .* colld$' calls.log
grep -q '^deb-systemd-helper enable colld.socket' calls.log
grep -q '^deb-systemd-invoke start' calls.log
system/usr/bin/colld --check --config $config

echo "Upgrading leaves the daemon and its configuration alone."
touch is-upgrade
echo '{"node": "mine"}' >$config
maintain prerm upgrade 0.2.0
[[ ! -s calls.log ]]
maintain postinst configure 0.1.0
refuses 1 "" grep -E 'useradd|start' calls.log
grep -q mine $config

echo "Removing stops the service, and only purging takes the configuration."
maintain prerm remove
grep -q 'stop colld.service' calls.log
maintain postrm remove
[[ -e $config ]]
maintain postrm purge
[[ ! -e system/etc/colld ]]

need systemd-analyze
echo "systemd accepts the units without a warning."
units=system/usr/lib/systemd/system
names=$(basename -a $units/*)
for target in sysinit basic sockets shutdown network-online; do
    printf '[Unit]\nDefaultDependencies=no\n' >$units/$target.target
done
cp /usr/bin/env /bin/sh system/usr/bin
# shellcheck disable=SC2086 # a list
warnings=$(systemd-analyze verify --man=no --root="$scratch/system" $names 2>&1) || die "$warnings"
[[ -z $warnings ]] || die "$warnings"
