/* Single instructions, with results worked out from the PTX manual. */
#include <fenv.h>
#include <inttypes.h>

#include "fixture.h"

TestSuite(instructions, .timeout = 60);

/* The code leaves its result in one of P, H, R and D, which have 1, 16, 32 and 64 bits and start as 0. */
typedef struct {
    const char *code;
    uint64_t result;
} example;

static void check(const example *examples, size_t count)
{
    for (const example *at = examples; at < examples + count; at++) {
        ptx_kernel *kernel =
            fixture_kernel(".reg .pred P; .reg .b16 H; .reg .b32 R; .reg .b64 D;"
                           "mov.pred P, 0; mov.b16 H, 0; mov.b32 R, 0; mov.b64 D, 0; %s;"
                           "cvt.u32.u16 %%r0, H; or.b32 R, R, %%r0; @P or.b32 R, R, 1; cvt.u64.u32 %%rd0, R;"
                           "or.b64 D, D, %%rd0; st.global.u64 [%%device], D;",
                           at->code);
        cr_assert_eq(fixture_finish(fixture_start(kernel, 1, 1, NULL)), PTX_FAULT_NONE, "%s",
                     fixture.fault.message);
        uint64_t result = (uint64_t)fixture.device[1] << 32 | fixture.device[0];
        cr_expect_eq(result, at->result, "%s gave %#" PRIx64 ", not %#" PRIx64, at->code, result, at->result);
    }
}

Test(instructions, integer_arithmetic_wraps_at_its_width)
{
    static const example examples[] = {
        {"add.s32 R, 0x7fffffff, 1", 0x80000000},
        {"add.sat.s32 R, 0x7fffffff, 1", 0x7fffffff},
        {"sub.sat.s32 R, -2147483647, 5", 0x80000000},
        {"add.u16 H, 65535, 3", 2},
        {"sub.s64 D, 0, 1", UINT64_MAX},
        {"mul.lo.s16 H, 300, 300", 90000 - 65536},
        {"mul.hi.s16 H, -300, 300", 0xfffe},
        {"mul.hi.u32 R, -1, -1", 0xfffffffe},
        {"mul.hi.s32 R, -1, -1", 0},
        {"mul.hi.u64 D, -1, 16", 15},
        {"mul.hi.s64 D, -1, 16", UINT64_MAX},
        {"mul.wide.s32 D, -2, 3", (uint64_t)-6},
        {"mul.wide.u32 D, -2, 3", 0x2fffffffa},
        {"mul.wide.u16 R, 65535, 65535", 0xfffe0001},
        {"mad.lo.s32 R, 5, -3, 20", 5},
        {"mad.hi.u32 R, 0x80000000, 6, 1", 4},
        {"mad.wide.s32 D, -1, 2, 0x100000000", 0xfffffffe},
        {"mul24.lo.s32 R, 0x01ffffff, 5", (uint32_t)-5},
        {"div.s32 R, -7, 2", (uint32_t)-3},
        {"rem.s32 R, -7, 2", (uint32_t)-1},
        {"div.s32 R, 0x80000000, -1", 0x80000000},
        {"div.u64 D, -1, 10", 1844674407370955161},
        {"rem.u64 D, -1, 10", 5},
        {"div.s64 D, -100, 7", (uint64_t)-14},
        {"div.s16 H, 0xfff0, 4", 0xfffc},
        {"min.s16 H, 0x8000, 1", 0x8000},
        {"min.u16 H, 0x8000, 1", 1},
        {"max.s64 D, -1, 1", 1},
        {"abs.s32 R, -9", 9},
        {"neg.s16 H, 1", 0xffff},
        {"sad.s32 R, -3, 4, 10", 17},
        {"add.cc.u64 %rd1, -1, 1; addc.u64 D, 5, 6", 12},
        {"add.cc.u32 %r1, -1, 1; addc.cc.u32 %r1, -1, 0; addc.u32 R, 0, 0", 1},
        {"sub.cc.u32 %r1, 0, 1; subc.u32 R, 9, 3", 5},
        {"mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 R, -1, -1, 0", 0xffffffff},
    };
    check(examples, G_N_ELEMENTS(examples));
}

Test(instructions, bit_operations_clamp_and_extend)
{
    static const example examples[] = {
        {"shl.b32 R, 1, 32", 0},
        {"shl.b64 D, 1, 40", UINT64_C(1) << 40},
        {"shr.u32 R, -1, 33", 0},
        {"shr.s32 R, -8, 100", 0xffffffff},
        {"shr.s16 H, 0x8000, 4", 0xf800},
        {"add.u16 %h1, 0xffff, 0x11; shr.u16 H, %h1, 4", 1},
        {"not.b16 H, 0x00ff", 0xff00},
        {"cnot.b32 R, 0", 1},
        {"popc.b64 R, 0xf00000000f", 8},
        {"clz.b32 R, 0", 32},
        {"clz.b64 R, 0x100", 55},
        {"brev.b32 R, 0x00000013", 0xc8000000},
        {"bfind.u32 R, 0", 0xffffffff},
        {"bfind.s32 R, -5", 2},
        {"bfind.shiftamt.u64 R, 2", 62},
        {"bfe.u32 R, 0xabcd1234, 12, 8", 0xd1},
        {"bfe.s32 R, 0xabcd1234, 12, 8", 0xffffffd1},
        {"bfe.s32 R, 0x80000000, 28, 8", 0xfffffff8},
        {"bfe.u32 R, 0x80000000, 28, 8", 8},
        {"bfe.s64 D, -1, 3, 0", 0},
        {"bfi.b32 R, 0xfff, 0x11111111, 8, 8", 0x1111ff11},
        {"bfi.b64 D, 0xff, 0, 60, 8", 0xf000000000000000},
        {"prmt.b32 R, 0x33221100, 0x77665544, 0x7531", 0x77553311},
        {"prmt.b32 R, 0x00007f80, 0, 0x9880", 0x00ffff80},
        {"shf.l.wrap.b32 R, 0x80000000, 1, 33", 3},
        {"shf.l.clamp.b32 R, 5, 1, 40", 5},
        {"shf.r.wrap.b32 R, 0x10, 0xf, 4", 0xf0000001},
        {"shf.r.clamp.b32 R, 5, 7, 40", 7},
        {"lop3.b32 R, 0xf0, 0xcc, 0xaa, 0x1a", 0x1a},
        {"mov.b64 D, {1, 2}", 0x200000001},
        {"mov.b64 %rd1, 0x4444333322221111; mov.b64 {%h1, _, H, %h2}, %rd1", 0x3333},
        {"mov.b16 %h1, -1; mov.b16 %h2, 2; mov.b32 R, {%h1, %h2}", 0x2ffff},
    };
    check(examples, G_N_ELEMENTS(examples));
}

Test(instructions, comparisons_know_signs_and_nans)
{
    static const example examples[] = {
        {"setp.lt.s32 P, -1, 1", 1},
        {"setp.lt.u32 P, -1, 1", 0},
        {"setp.hs.u64 P, -1, 1", 1},
        {"setp.lt.s16 P, 0x8000, 0", 1},
        {"setp.ne.f32 P, 0f7fc00000, 0f00000000", 0},
        {"setp.neu.f32 P, 0f7fc00000, 0f00000000", 1},
        {"setp.geu.f64 P, 0d7ff8000000000000, 1.0", 1},
        {"setp.nan.f32 P, 1.0, 0f7f800000", 0},
        {"setp.eq.f32 P, 0f80000000, 0f00000000", 1},
        {"setp.eq.ftz.f32 P, 0f00000001, 0f00000000", 1},
        {"setp.eq.s32 %p1|P, 1, 2", 1},
        {"setp.eq.s32 %p1, 1, 1; setp.lt.and.s32 P, 1, 2, !%p1", 0},
        {"setp.eq.s32 %p1, 1, 1; selp.b64 D, 7, 8, %p1", 7},
        {"set.gt.u32.s32 R, 2, 1", 0xffffffff},
        {"set.gt.f32.s32 R, 2, 1", 0x3f800000},
        {"testp.subnormal.f32 P, 0f00000001", 1},
        {"testp.finite.f64 P, 0d7ff0000000000000", 0},
    };
    check(examples, G_N_ELEMENTS(examples));
}

static const example float_examples[] = {
    {"add.rn.f32 R, 1.0, 0f33800000", 0x3f800000}, /* 1 + 2^-24 is a tie */
    {"add.rp.f32 R, 1.0, 0f33800000", 0x3f800001},
    {"add.rz.f32 R, -1.0, 0fb3c00000", 0xbf800000},
    {"add.rm.f32 R, -1.0, 0fb3000000", 0xbf800001},
    {"add.f32 R, 0f00000001, 0f00000001", 2},
    {"add.ftz.f32 R, 0f00000001, 0f00000001", 0},
    {"mul.ftz.f32 R, 0f80800000, 0.5", 0x80000000},
    {"add.sat.f32 R, 0.75, 0.75", 0x3f800000},
    {"mul.sat.f32 R, 0f7f800000, 0f00000000", 0},
    {"fma.rn.f32 R, 0f3f800001, 0f3f800001, 0fbf800002", 0x28800000}, /* 2^-46 survives */
    {"fma.rm.f32 R, 0f3f800001, 0fbf800001, 0f00000000", 0xbf800003},
    {"fma.rn.f64 D, 0d3ff0000000000001, 0d3ff0000000000001, 0dbff0000000000002", 0x3970000000000000},
    {"div.rn.f32 R, 1.0, 3.0", 0x3eaaaaab},
    {"div.rz.f32 R, 1.0, 3.0", 0x3eaaaaaa},
    {"div.rp.f64 D, 1.0, 3.0", 0x3fd5555555555556},
    {"div.approx.f32 R, 0f7f000000, 0f7f000000", 0},
    {"sqrt.rn.f32 R, 2.0", 0x3fb504f3},
    {"sqrt.rn.f32 R, -1.0", 0x7fffffff},
    {"rcp.rn.f32 R, 0f80000000", 0xff800000},
    {"ex2.approx.ftz.f32 R, -140.0", 0},
    {"lg2.approx.f32 R, 8.0", 0x40400000},
    {"min.f32 R, 0f7fc00000, 2.0", 0x40000000},
    {"max.f32 R, 2.0, 0f7fc00000", 0x40000000},
    {"max.f32 R, 0f7fc00000, 0f7fc00001", 0x7fffffff},
    {"min.f32 R, 0f00000000, 0f80000000", 0x80000000},
    {"max.f64 D, 0d8000000000000000, 0d0000000000000000", 0},
    {"copysign.f32 R, -1.0, 2.0", 0xc0000000},
    {"neg.f64 D, 0d0000000000000000", 0x8000000000000000},
};

Test(instructions, floats_round_as_the_modifiers_say)
{
    check(float_examples, G_N_ELEMENTS(float_examples));
}

Test(instructions, the_callers_rounding_mode_neither_matters_nor_changes)
{
    fesetround(FE_UPWARD);
    check(float_examples, G_N_ELEMENTS(float_examples));
    cr_assert_eq(fegetround(), FE_UPWARD);
}

Test(instructions, halves_round_once)
{
    static const example examples[] = {
        {"mov.b16 %h1, 0x3c01; mov.b16 %h2, 0x1000; add.f16 H, %h1, %h2", 0x3c02},
        {"mov.b16 %h1, 0x7bff; add.f16 H, %h1, %h1", 0x7c00},
        {"mov.b16 %h1, 0x0001; add.ftz.f16 H, %h1, %h1", 0},
        {"mov.b16 %h1, 0x4000; mul.sat.f16 H, %h1, %h1", 0x3c00},
        {"mov.b16 %h1, 0x3c01; mov.b16 %h2, 0xbc02; fma.rn.f16 H, %h1, %h1, %h2", 0x0010},
        {"mov.b32 %r1, 0x40003c00; mov.b32 %r2, 0x42004400; mul.f16x2 R, %r1, %r2", 0x46004400},
        {"mov.b32 %r1, 0xc0003c00; neg.f16x2 R, %r1", 0x4000bc00},
        {"mov.b32 %r1, 0x40003c00; mov.b32 %r2, 0x3c004000; set.gt.f16x2.f16x2 R, %r1, %r2", 0x3c000000},
        {"mov.b32 %r1, 0x40003c00; mov.b32 %r2, 0x3c004000; set.lt.u32.f16x2 R, %r1, %r2", 0x0000ffff},
        {"mov.b32 %r1, 0x40003c00; mov.b32 %r2, 0x3c004000; setp.gt.f16x2 %p1|P, %r1, %r2", 1},
    };
    check(examples, G_N_ELEMENTS(examples));
}

Test(instructions, conversions_extend_round_and_saturate)
{
    static const example examples[] = {
        {"mov.b16 %h1, 0x1280; cvt.s32.s8 R, %h1", 0xffffff80},
        {"mov.b16 %h1, 0x8000; cvt.u64.s16 D, %h1", 0xffffffffffff8000},
        {"mov.b32 %r1, -1; cvt.s64.u32 D, %r1", 0xffffffff},
        {"mov.b64 %rd1, 0x180; cvt.s8.s64 R, %rd1", 0xffffff80},
        {"mov.b64 %rd1, 0x1ffffffff; cvt.s64.s32 D, %rd1", UINT64_MAX},
        {"cvt.sat.u8.s32 R, -5", 0},
        {"cvt.sat.s16.u32 H, -5", 0x7fff},
        {"cvt.sat.u64.s64 D, 0x7000000000000000", 0x7000000000000000},
        {"cvt.rn.f32.s32 R, 16777217", 0x4b800000},
        {"cvt.rp.f32.s32 R, 16777217", 0x4b800001},
        {"cvt.rz.f32.u64 R, -1", 0x5f7fffff},
        {"cvt.rz.f32.u32 R, -1", 0x4f7fffff},
        {"cvt.rn.f64.u64 D, -1", 0x43f0000000000000},
        {"cvt.rn.f16.s32 H, 2049", 0x6800},
        {"cvt.rni.s32.f32 R, 2.5", 2},
        {"cvt.rmi.s32.f32 R, -2.5", (uint32_t)-3},
        {"cvt.rpi.u32.f64 R, 2.25", 3},
        {"cvt.rzi.u32.f32 R, -3.0", 0},
        {"cvt.rzi.s32.f32 R, 0f7f800000", 0x7fffffff},
        {"cvt.rzi.s16.f32 H, -40000.0", 0x8000},
        {"cvt.rzi.u64.f64 D, 0d43e0000000000000", 0x8000000000000000},
        {"cvt.rzi.s32.f32 R, 0f7fc00000", 0},
        {"cvt.rzi.s64.f32 D, 0f7fc00000", 0x8000000000000000},
        {"cvt.rni.f32.f32 R, -0.5", 0x80000000},
        {"cvt.sat.f32.f32 R, -0.5", 0},
        {"cvt.rn.f32.f64 R, 0d3ff0000010000000", 0x3f800000},
        {"cvt.rp.f32.f64 R, 0d3ff0000000000001", 0x3f800001},
        {"cvt.rn.f16.f32 H, 65519.0", 0x7bff},
        {"cvt.rn.f16.f32 H, 65520.0", 0x7c00},
        {"cvt.rz.f16.f32 H, 100000.0", 0x7bff},
        {"cvt.rm.f16.f32 H, -100000.0", 0xfc00},
        {"cvt.rp.f16.f32 H, 0f00000001", 0x0001},
        {"cvt.rn.f16.f32 H, 0fffc00000", 0x7fff},
        {"cvt.rn.f16.f64 H, 0d3ff0020000000001", 0x3c01},
        {"cvt.rn.bf16.f32 H, 0f3f818000", 0x3f82},
        {"mov.b16 %h1, 0x8001; cvt.f32.f16 R, %h1", 0xb3800000},
        {"mov.b16 %h1, 0x7c00; cvt.f64.f16 D, %h1", 0x7ff0000000000000},
    };
    check(examples, G_N_ELEMENTS(examples));
}

Test(instructions, loads_extend_and_atomics_return_the_old_value)
{
    static const example examples[] = {
        {"st.u32 [%device+8], 0x8081; ld.s8 D, [%device+8]", 0xffffffffffffff81},
        {"st.u32 [%device+8], 0x8081; ld.volatile.s16 R, [%device+8]", 0xffff8081},
        {"st.u32 [%device+8], 0x8081; ld.v2.u8 {%h1, H}, [%device+8]", 0x80},
        {"st.v4.u16 [%device+8], {1, 2, 3, 4}; ld.u64 D, [%device+8]", 0x0004000300020001},
        {"st.u32 [%device+8], 7; atom.add.u32 R, [%device+8], 1", 7},
        {"st.u32 [%device+8], 7; red.min.s32 [%device+8], -1; ld.u32 R, [%device+8]", 0xffffffff},
        {"st.u32 [%device+8], 7; red.min.u32 [%device+8], -1; ld.u32 R, [%device+8]", 7},
        {"st.u32 [%device+8], 7; red.inc.u32 [%device+8], 7; ld.u32 R, [%device+8]", 0},
        {"st.u32 [%device+8], 0; red.dec.u32 [%device+8], 7; ld.u32 R, [%device+8]", 7},
        {"st.u64 [%device+8], 7; atom.cas.b64 %rd1, [%device+8], 7, 9; ld.u64 D, [%device+8]", 9},
        {"st.u64 [%device+8], 7; atom.cas.b64 %rd1, [%device+8], 8, 9; ld.u64 D, [%device+8]", 7},
        {"st.u32 [%device+8], 1; red.global.add.f32 [%device+8], 0f00000001; ld.u32 R, [%device+8]", 0},
        {".shared .b32 s; st.shared.u32 [s], 1; red.shared.add.f32 [s], 0f00000001; ld.shared.u32 R, [s]", 2},
        {".shared .b32 s; cvta.shared.u64 %rd1, s; isspacep.shared P, %rd1", 1},
    };
    check(examples, G_N_ELEMENTS(examples));
}
