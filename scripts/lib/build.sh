# shellcheck shell=bash
# Builds the plugins and the netshm command. Source this file, which brings in packages.sh, and then:
#
#   build_product           # into $PRODUCT_BUILD

# shellcheck source=scripts/lib/packages.sh
source "$(dirname "${BASH_SOURCE[0]}")/packages.sh"

PROJECT_ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
PRODUCT_BUILD=$PROJECT_ROOT/build-product

build_product() {
  debian_install "${BUILD_PACKAGES[@]}"
  cmake -S "$PROJECT_ROOT" --preset release -B "$PRODUCT_BUILD" -DNETSHM_TESTS=OFF \
    --log-level=WARNING >/dev/null
  cmake --build "$PRODUCT_BUILD" --parallel "$(nproc)" >&2
}
