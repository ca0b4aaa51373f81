#include "support.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check(ssize_t result, const char* text) {
  if (result >= 0) return;
  fprintf(stderr, "%s: %s\n", text, fi_strerror((int)-result));
  exit(EXIT_FAILURE);
}

struct fi_info* make_hints(const char* provider) {
  struct fi_info* hints = fi_allocinfo();
  EXPECT(hints != NULL);
  hints->caps = FI_MSG;
  hints->ep_attr->type = FI_EP_RDM;
  hints->fabric_attr->prov_name = strdup(provider);
  if (strcmp(provider, "shm") != 0) hints->domain_attr->name = strdup("lo");
  return hints;
}

struct domain open_domain(struct fi_info* hints, int rx_ctx_bits) {
  struct domain opened;
  struct fi_av_attr av_attr = {.type = FI_AV_TABLE, .rx_ctx_bits = rx_ctx_bits};
  CHECK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &opened.info));
  fi_freeinfo(hints);
  CHECK(fi_fabric(opened.info->fabric_attr, &opened.fabric, NULL));
  CHECK(fi_domain(opened.fabric, opened.info, &opened.domain, NULL));
  CHECK(fi_av_open(opened.domain, &av_attr, &opened.av, NULL));
  return opened;
}

void close_domain(struct domain* domain) {
  CHECK(fi_close(&domain->av->fid));
  CHECK(fi_close(&domain->domain->fid));
  CHECK(fi_close(&domain->fabric->fid));
  fi_freeinfo(domain->info);
}

struct fid_cq* open_cq(struct domain* domain, enum fi_wait_obj wait) {
  struct fid_cq* cq;
  struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = wait};
  CHECK(fi_cq_open(domain->domain, &attr, &cq, NULL));
  return cq;
}

struct fid_ep* open_endpoint(struct domain* domain, struct fid_cq* cq) {
  struct fid_ep* ep;
  CHECK(fi_endpoint(domain->domain, domain->info, &ep, NULL));
  CHECK(fi_ep_bind(ep, &domain->av->fid, 0));
  CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
  return ep;
}

fi_addr_t address_of(struct domain* domain, struct fid_ep* ep) {
  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  fi_addr_t address;
  CHECK(fi_getname(&ep->fid, name, &size));
  EXPECT(fi_av_insert(domain->av, name, 1, &address, 0, NULL) == 1);
  return address;
}

void await_completions(struct fid_cq* cq, int count) {
  while (count > 0) {
    struct fi_cq_entry entry;
    const ssize_t result = fi_cq_read(cq, &entry, 1);
    if (result == -FI_EAGAIN) {
      sched_yield();
    } else {
      CHECK(result);
      count--;
    }
  }
}
