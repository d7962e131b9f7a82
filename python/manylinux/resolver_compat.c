// Before glibc 2.34, the resolver's functions had these names, and only its header had the usual ones.

int __res_search(const char* name, int kind, int type, unsigned char* answer, int room);
int __dn_expand(const unsigned char* begin, const unsigned char* end, const unsigned char* packed, char* name,
                int room);

int res_search(const char* name, int kind, int type, unsigned char* answer, int room) {
  return __res_search(name, kind, type, answer, room);
}

int dn_expand(const unsigned char* begin, const unsigned char* end, const unsigned char* packed, char* name,
              int room) {
  return __dn_expand(begin, end, packed, name, room);
}
