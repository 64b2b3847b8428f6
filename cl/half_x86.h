// Conversions to and from half that the embedded PoCL's compiler calls, but does not supply.
//
// Where an x86 CPU has no instruction for a conversion, LLVM calls a routine of the system's library: always from
// double, and from and to float without F16C. Before version 15 it passes the half in an integer register. The system's
// routines use another register or are missing, so `half h = x * 0.1` would give garbage, or abort the process.
//
// They cannot be written in OpenCL C, because PoCL drops every function that the kernel does not call by name. It keeps
// weak constants, so they are machine code in the text section. They need only SSE2.

#if defined(__x86_64__) && defined(__ELF__) && __clang_major__ < 15
#define CLOPS_MACHINE_CODE __attribute__((weak, visibility("hidden"), section(".text"))) __constant char

// From a double in xmm0 to the nearest half in ax.
#define CLOPS_NARROWING_CODE \
  "\x66\x48\x0f\x7e\xc0"      /* movq rax, xmm0 */ \
  "\x48\x0f\xba\xf0\x3f"      /* btr rax, 63 */ \
  "\x19\xd2"                  /* sbb edx, edx */ \
  "\x81\xe2\x00\x80\x00\x00"  /* and edx, 0x8000                 the half's sign */ \
  "\x66\x48\x0f\x6e\xc0"      /* movq xmm0, rax                  the magnitude */ \
  "\x48\xc1\xe8\x34"          /* shr rax, 52                     its biased exponent */ \
  "\xb9\xf1\x03\x00\x00"      /* mov ecx, 1009 */ \
  "\x39\xc8"                  /* cmp eax, ecx */ \
  "\x0f\x42\xc1"              /* cmovb eax, ecx                  subnormals count as 2^-14 */ \
  "\x3d\x0f\x04\x00\x00"      /* cmp eax, 1039 */ \
  "\x73\x21"                  /* jae large                       2^16 and more */ \
  "\x8d\x48\x2a"              /* lea ecx, [rax + 42] */ \
  "\x48\xc1\xe1\x34"          /* shl rcx, 52 */ \
  "\x66\x48\x0f\x6e\xc9"      /* movq xmm1, rcx                  a double whose last place is the half's */ \
  "\xf2\x0f\x58\xc1"          /* addsd xmm0, xmm1                so adding it rounds */ \
  "\x66\x0f\x7e\xc1"          /* movd ecx, xmm0                  the significand, 0 to 2048 */ \
  "\x2d\xf1\x03\x00\x00"      /* sub eax, 1009 */ \
  "\xc1\xe0\x0a"              /* shl eax, 10 */ \
  "\x01\xc8"                  /* add eax, ecx                    a carry raises the exponent */ \
  "\x09\xd0"                  /* or eax, edx */ \
  "\xc3"                      /* ret */ \
  "\x8d\x82\x00\x7c\x00\x00"  /* large: lea eax, [rdx + 0x7c00]  infinity */ \
  "\x8d\x8a\x00\x7e\x00\x00"  /* lea ecx, [rdx + 0x7e00]         NaN */ \
  "\x66\x0f\x2e\xc0"          /* ucomisd xmm0, xmm0 */ \
  "\x0f\x4a\xc1"              /* cmovp eax, ecx */ \
  "\xc3"                      /* ret */

CLOPS_MACHINE_CODE __truncdfhf2[] = CLOPS_NARROWING_CODE;

// From a float in xmm0 to the nearest half in ax.
CLOPS_MACHINE_CODE __gnu_f2h_ieee[] =
  "\xf3\x0f\x5a\xc0"          // cvtss2sd xmm0, xmm0
  CLOPS_NARROWING_CODE;

// From a half in di to a float in xmm0.
CLOPS_MACHINE_CODE __gnu_h2f_ieee[] =
  "\x89\xf8"                  // mov eax, edi
  "\x25\xff\x7f\x00\x00"      // and eax, 0x7fff
  "\xc1\xe0\x0d"              // shl eax, 13                     the magnitude, in a float's places
  "\x8d\x88\x00\x00\x00\x70"  // lea ecx, [rax + 0x70000000]
  "\x3d\x00\x00\x80\x0f"      // cmp eax, 0x0f800000
  "\x0f\x43\xc1"              // cmovae eax, ecx                 infinity and NaN keep a full exponent
  "\x66\x0f\x6e\xc0"          // movd xmm0, eax
  "\xb8\x00\x00\x80\x77"      // mov eax, 0x77800000             2^112, which corrects the exponent's bias
  "\x81\xe7\x00\x80\x00\x00"  // and edi, 0x8000
  "\xc1\xe7\x10"              // shl edi, 16
  "\x09\xf8"                  // or eax, edi                     with the half's sign
  "\x66\x0f\x6e\xc8"          // movd xmm1, eax
  "\xf3\x0f\x59\xc1"          // mulss xmm0, xmm1
  "\xc3";                     // ret
#endif
