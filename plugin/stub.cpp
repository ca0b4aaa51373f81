// The whole of each plugin. They differ in NETSHM_REGISTER.
#include "plugin/registration.hpp"

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() { return NETSHM_REGISTER(); }
