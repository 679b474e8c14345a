/* What the interpreter refuses, and what it says then. */
#include <string.h>

#include "fixture.h"

TestSuite(faults, .timeout = 60);

static void expect_in_message(const char *part)
{
    cr_expect_not_null(strstr(fixture.fault.message, part), "'%s' is not in: %s", part,
                       fixture.fault.message);
}

Test(faults, unknown_code_is_refused_even_where_it_would_not_run)
{
    static const char *const statements[] = {
        "wmma.load.a.sync.aligned.row.m16n16k16.f16 {%r0}, [%device]",
        "add.magic.u32 %r0, 1, 2",
        "add.rn.u32 %r0, 1, 2",
        "add.u32 %r0, 1",
        "add.u32 %r0, 1, 2, 3",
        "add.u64 %r0, 1, 2",
        "add.u32 %r16, 1, 2",
        "add.u32 %r0, 1x, 2",
        "ld.mmio.relaxed.sys.u32 %r0, [%device]",
        "ld.acquire.u32 %r0, [%device]",
        "ld.release.sys.u32 %r0, [%device]",
        "st.v8.u32 [%device], {%r0}",
        "fence.proxy.alias",
        "setp.near.u32 %p0, 1, 2",
        "cvt.f32.s32 %r0, 1",
        "prmt.b32.f4e %r0, 1, 2, 3",
        "mov.u32 %r0, %smid",
        "bra nowhere",
        "call malloc, ()",
        ".reg .b128 q",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(statements); i++) {
        fixture.fault = (ptx_fault){0};
        cr_expect_null(ptx_kernel_prepare(fixture_kernel("ret;\n%s;", statements[i]), &fixture.fault), "%s",
                       statements[i]);
        cr_expect_eq(fixture.fault.kind, PTX_FAULT_UNKNOWN_INSTRUCTION);
        expect_in_message("kernel piece, PTX line 6");
        expect_in_message(statements[i]);
    }
}

Test(faults, one_refused_kernel_does_not_spoil_its_module)
{
    ptx_module *module = fixture_load(".func again() { call again, (); } .entry bad() { call again, (); }"
                                      ".entry good() { ret; }");
    cr_assert_null(ptx_kernel_prepare(ptx_module_find_kernel(module, "bad"), &fixture.fault));
    expect_in_message("recursion");
    cr_assert_not_null(ptx_kernel_prepare(ptx_module_find_kernel(module, "good"), &fixture.fault));
    cr_assert_null(ptx_module_find_kernel(module, "again"));
}

Test(faults, a_module_cut_off_anywhere_is_refused_or_has_no_kernel)
{
    static const char text[] =
        ".version 9.0 .global .u32 a[2] = {1, 2}; /* { */ .entry k(.param .u32 p) { { ret; } }";
    for (size_t length = 0; length < sizeof text - 1; length++) {
        fixture.fault.kind = PTX_FAULT_NONE;
        ptx_module *module = ptx_module_load(text, length, &fixture.fault);
        cr_assert(module ? !ptx_module_find_kernel(module, "k")
                         : fixture.fault.kind == PTX_FAULT_UNKNOWN_INSTRUCTION);
        ptx_module_free(module);
    }
    cr_assert_not_null(ptx_module_find_kernel(fixture_load(text), "k"));
}

Test(faults, bad_accesses_and_traps_are_told_apart)
{
    static const struct {
        const char *body;
        ptx_fault_kind kind;
    } cases[] = {
        {"ld.u32 %r0, [0];", PTX_FAULT_ILLEGAL_ADDRESS},
        {"st.u8 [%mine+-1], 0;", PTX_FAULT_ILLEGAL_ADDRESS},
        {"ld.v4.u32 {%r0, %r1, %r2, %r3}, [%host+96];", PTX_FAULT_ILLEGAL_ADDRESS},
        {".shared .b32 a, b; st.shared.u32 [a+4], 0;", PTX_FAULT_ILLEGAL_ADDRESS},
        {".shared .b32 a; cvta.shared.u64 %rd0, a; ld.global.u32 %r0, [%rd0];", PTX_FAULT_ILLEGAL_ADDRESS},
        {".local .b32 a[2]; ld.local.u32 %r0, [a+8];", PTX_FAULT_ILLEGAL_ADDRESS},
        {"ld.param.u32 %r0, [host+8];", PTX_FAULT_ILLEGAL_ADDRESS},
        {"cvta.param.u64 %rd0, host; st.u32 [%rd0], 0;", PTX_FAULT_ILLEGAL_ADDRESS},
        {"ld.u32 %r0, [%device+2];", PTX_FAULT_MISALIGNED},
        {"st.v2.u32 [%mine], {0, 0};", PTX_FAULT_MISALIGNED},
        {"ld.param.u64 %rd0, [device+4];", PTX_FAULT_MISALIGNED},
        {"red.add.u32 [%host], 1;", PTX_FAULT_FORBIDDEN_ATOMIC},
        {"trap;", PTX_FAULT_TRAP},
        {"bar.sync 16;", PTX_FAULT_TRAP},
        {"bar.warp.sync 1;", PTX_FAULT_TRAP},
        {"mov.u32 %r0, %warpid; bar.sync %r0;", PTX_FAULT_DEADLOCK},
        {"setp.eq.u32 %p0, %thread, 0; @%p0 bar.warp.sync -1; bar.sync 0;", PTX_FAULT_DEADLOCK},
    };
    fixture.host_flags |= PTX_MEMORY_NO_ATOMICS;
    fixture.host_bytes = 104;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        cr_expect_eq(fixture_finish(fixture_start(fixture_kernel("%s", cases[i].body), 1, 64, NULL)),
                     cases[i].kind, "%s", cases[i].body);
}

Test(faults, the_message_names_the_one_thread_that_overran)
{
    fixture.host_bytes = 4 * (2 * 64 + 63);
    ptx_kernel *kernel =
        fixture_kernel("mad.lo.u32 %%r0, %%block, 64, %%thread; mad.wide.u32 %%rd0, %%r0, 4, %%host;\n"
                       "st.global.u32 [%%rd0], 1;");
    cr_assert_eq(fixture_finish(fixture_start(kernel, 3, 64, NULL)), PTX_FAULT_ILLEGAL_ADDRESS);
    expect_in_message("illegal address: a write of 4 bytes at global address 0x7100000002fc");
    expect_in_message("kernel piece, block (2,0,0), thread (63,0,0), PTX line 6: st.global.u32 [%rd0], 1");
}
