/* The set-up that the examples share. Any failure ends the program with a message. */
#pragma once

#include <netshm/compat.h>
#include <netshm/stats.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>

#define API_VERSION FI_VERSION(1, 17)

/* For a libfabric call, which returns a negative code when it fails. */
#define CHECK(call) check((call), #call)
/* For what the example sets out to show. */
#define EXPECT(condition) check((condition) ? 0 : -FI_EOTHER, #condition)
void check(ssize_t result, const char* text);

/* Hints for reliable messages on the loopback interface. Free them with fi_freeinfo. */
struct fi_info* make_hints(const char* provider);

struct domain {
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
};

/* Opens the first entry that fits the hints, and frees them. */
struct domain open_domain(struct fi_info* hints, int rx_ctx_bits);
void close_domain(struct domain* domain);

struct fid_cq* open_cq(struct domain* domain, enum fi_wait_obj wait);

/* The endpoint is bound but not yet enabled, so that options can be set. */
struct fid_ep* open_endpoint(struct domain* domain, struct fid_cq* cq);

/* Inserts a local endpoint's address. Real programs get their peers' from a launcher. */
fi_addr_t address_of(struct domain* domain, struct fid_ep* ep);

void await_completions(struct fid_cq* cq, int count);
