// How fast libsodium encrypts on one core, with the cipher that netshm would choose here. It is an
// "exec:" contender of netshm bench: cipher TEST OPERATION SIZE SECONDS
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kPiece = 64 * 1024 };  // it stays in the cache, and the cost of a call does not count

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

int main(int argc, char** argv) {
  static unsigned char plain[kPiece], sealed[kPiece + 16], key[32], nonce[12];
  if (argc != 5 || sodium_init() < 0) return 1;
  const double start = seconds();
  double bytes = 0;
  for (const double end = start + strtod(argv[4], NULL); seconds() < end; bytes += kPiece) {
    (crypto_aead_aes256gcm_is_available() ? crypto_aead_aes256gcm_encrypt
                                          : crypto_aead_chacha20poly1305_ietf_encrypt)(
        sealed, NULL, plain, kPiece, NULL, 0, NULL, nonce, key);
  }
  printf("bandwidth %.9f GB/s\n", bytes / (seconds() - start) / 1e9);
  return 0;
}
