// Rust's standard library takes its random seeds from this Windows library, which Wine 8 lacks.
#include <windows.h>

#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *bytes, SIZE_T len) {
    return len <= MAXDWORD && RtlGenRandom(bytes, (ULONG)len);
}
