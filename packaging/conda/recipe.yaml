# Build it with: rattler-build build --recipe packaging/conda --channel conda-forge
package:
  name: netshm
  version: "0.3.0"

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    # In $PREFIX/lib/libfabric, the plugins would take the place of libfabric's shm for every program.
    - cmake -S . -B build-conda -G Ninja $CMAKE_ARGS -DNETSHM_TESTS=OFF -DCMAKE_INSTALL_PREFIX="$PREFIX/lib/netshm"
    - cmake --build build-conda --parallel "$CPU_COUNT"
    - cmake --install build-conda
    - mkdir -p "$PREFIX/bin" "$PREFIX/share/man"
    - ln -s ../lib/netshm/bin/netshm "$PREFIX/bin/netshm"
    - cp -r "$PREFIX"/lib/netshm/share/man/* "$PREFIX/share/man"

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.22
    - ninja
    - pkg-config
  host:
    - cli11
    - fmt <12 # which deprecates a conversion that fmt 8 has no other way to write
    - libboost-headers
    - libfabric 1.22.*
    - libsodium
    - nlohmann_json
    - rdma-core
    - valgrind
  run:
    - libfabric >=1.22
  # Only their headers are used, and a binary serves every later libfabric.
  ignore_run_exports:
    from_package: [fmt, libfabric, valgrind]

tests:
  - script:
      - XDG_CONFIG_HOME=$PWD netshm run --strict -- netshm bench -p 'net;shm' -p net -t latency --verify -r 1 -q

about:
  summary: A libfabric provider for the NIC and for shared memory
  license: MIT
  license_file: LICENSE
