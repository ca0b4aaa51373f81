# shellcheck shell=bash
# The guest's kernel: Debian's package, unpacked and not installed. Source packages.sh first.

GUEST_KERNEL=$NETSHM_DEPS/guest-kernel
GUEST_MODULES=(virtio_pci 9pnet_virtio 9p crc32_generic rdma_rxe dummy veth sch_netem)

guest_has_kernel() { [[ -f $GUEST_KERNEL/vmlinuz ]]; }

# Leaves the kernel, and its modules under names that sort in the order of loading.
guest_install_kernel() (
  guest_has_kernel && exit
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  as_root apt-get -qq update
  package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
  version=${package#linux-image-}
  echo "Unpacking $package in $GUEST_KERNEL" >&2
  apt-get -qq download "$package"
  dpkg-deb --fsys-tarfile ./*.deb |
    tar -x --exclude={gpu,media,sound,scsi,ethernet,wireless,usb,staging,hw}
  [[ -d lib ]] || ln -s usr/lib lib
  depmod --basedir . "$version"
  mkdir -p "$GUEST_KERNEL/modules"
  modprobe --dirname . --set-version "$version" --show-depends --all "${GUEST_MODULES[@]}" |
    awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' |
    while read -r number file; do cp "$file" "$GUEST_KERNEL/modules/$number-${file##*/}"; done
  cp "boot/vmlinuz-$version" "$GUEST_KERNEL/vmlinuz"
)
