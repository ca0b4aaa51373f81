# shellcheck shell=bash
# The guest's kernel: Debian's package, unpacked and not installed. Source packages.sh first.

GUEST_KERNEL=$NETSHM_DEPS/guest-kernel
GUEST_MODULES=(virtio_pci 9pnet_virtio 9p crc32_generic rdma_rxe dummy veth sch_netem)

guest_has_kernel() { [[ -f $GUEST_KERNEL/vmlinuz ]]; }

# copy_modules FOLDER MODULE...: from the kernel package that is unpacked here, with those that they
# need, under names that sort in the order of loading.
copy_modules() {
  local version number file
  version=$(basename boot/vmlinuz-*)
  version=${version#vmlinuz-}
  [[ -d lib ]] || ln -s usr/lib lib
  depmod --basedir . "$version"
  mkdir -p "$1"
  modprobe --dirname . --set-version "$version" --show-depends --all "${@:2}" |
    awk '$1 == "insmod" && !seen[$2]++ { print 100 + NR, $2 }' |
    while read -r number file; do cp "$file" "$1/$number-${file##*/}"; done
}

guest_install_kernel() (
  guest_has_kernel && exit
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  as_root apt-get -qq update
  package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
  echo "Unpacking $package in $GUEST_KERNEL" >&2
  apt-get -qq download "$package"
  dpkg-deb --fsys-tarfile ./*.deb |
    tar -x --exclude={gpu,media,sound,scsi,ethernet,wireless,usb,staging,hw}
  copy_modules "$GUEST_KERNEL/modules" "${GUEST_MODULES[@]}"
  cp boot/vmlinuz-* "$GUEST_KERNEL/vmlinuz"
)
