// The whole of libnet-fi.so and of libshm-fi.so, which differ in NETSHM_REGISTER.
#include "plugin/registration.hpp"

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() { return NETSHM_REGISTER(); }
