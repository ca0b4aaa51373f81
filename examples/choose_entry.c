/* The provider name in the hints chooses between the NIC, shared memory, and both. */
#include <stdio.h>
#include <string.h>

#include "support.h"

static void show(const char* hint, const char* expected_first) {
  struct fi_info* hints = make_hints(hint);
  struct fi_info* entries;
  CHECK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &entries));

  printf("prov_name = \"%s\"\n", hint);
  for (const struct fi_info* entry = entries; entry != NULL; entry = entry->next) {
    printf("  %-8s fabric %-16s domain %-4s inject size %zu\n", entry->fabric_attr->prov_name,
           entry->fabric_attr->name, entry->domain_attr->name, entry->tx_attr->inject_size);
  }
  EXPECT(strcmp(entries->fabric_attr->prov_name, expected_first) == 0);
  fi_freeinfo(entries);
  fi_freeinfo(hints);
}

int main(void) {
  show("net", "net;shm");     /* both paths first, then the NIC alone */
  show("net;shm", "net;shm"); /* both paths, or nothing */
  show("net;^shm", "net");    /* the NIC alone */
  show("shm", "shm");         /* this host alone */
  return 0;
}
