#include "support.h"

static cudaStream_t origin, branch;
static cudaEvent_t event;
static uint32_t *words;

static void set_up(void)
{
    use_box("1x4090", "");
    origin = new_stream(cudaStreamNonBlocking);
    branch = new_stream(cudaStreamNonBlocking);
    event = new_event();
    words = pinned_words(8);
}

TestSuite(capture, .init = set_up, .timeout = 60);

static void begin(cudaStream_t stream)
{
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

static cudaGraphExec_t end(void)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(origin, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    return executable;
}

static void check_ends_with(int error, cudaStream_t stream)
{
    cudaGraph_t graph;
    FAILS(error, cudaStreamEndCapture(stream, &graph));
    cr_assert_eq(graph == NULL, error != 0);
    cudaGetLastError();
}

static enum cudaStreamCaptureStatus status_of(cudaStream_t stream)
{
    enum cudaStreamCaptureStatus status;
    OK(cudaStreamIsCapturing(stream, &status));
    return status;
}

static void order(cudaStream_t earlier, cudaStream_t later)
{
    OK(cudaEventRecord(event, earlier));
    OK(cudaStreamWaitEvent(later, event, 0));
}

static void double_word(void *word)
{
    *(uint32_t *)word *= 2;
}

Test(capture, runs_nothing_and_each_replay_runs_all_on_the_data_of_its_time)
{
    uint32_t *device = device_words(2), pageable = 0;
    begin(origin);
    OK(cudaMemcpyAsync(device, &pageable, 4, cudaMemcpyHostToDevice, origin));
    OK(launch_add(words, device, 1, 1, origin));
    OK(cudaLaunchHostFunc(origin, double_word, words));
    OK(cudaMemsetAsync(words + 1, 3, 4, origin));
    OK(stream_write(origin, words + 2, 9));
    cudaGraphExec_t executable = end();
    OK(cudaDeviceSynchronize());
    cr_assert_arr_eq(words, ((uint32_t[3]){0}), 12);
    for (pageable = 10; pageable < 13; pageable++) {
        words[1] = words[2] = 0;
        OK(cudaGraphLaunch(executable, branch));
        OK(launch_add(words, words, 100, 1, branch));
        OK(cudaStreamSynchronize(branch));
        cr_assert_arr_eq(words, ((uint32_t[]){2 * (pageable + 1) + 100, 0x03030303, 9}), 12);
    }
    OK(cudaGraphExecDestroy(executable));
    FAILS(1, cudaGraphLaunch(executable, origin));
    cr_assert_eq(gpusim_count("graphs", 0), 0);
}

Test(capture, branches_run_side_by_side_and_join)
{
    begin(origin);
    order(origin, branch);
    cr_assert_eq(status_of(branch), cudaStreamCaptureStatusActive);
    unsigned long long ids[2];
    enum cudaStreamCaptureStatus status;
    OK(cudaStreamGetCaptureInfo(origin, &status, &ids[0], NULL, NULL, NULL, NULL));
    OK(cudaStreamGetCaptureInfo(branch, &status, &ids[1], NULL, NULL, NULL, NULL));
    cr_assert_eq(ids[0], ids[1]);
    OK(stream_wait(branch, words, 1));
    OK(stream_wait(branch, words + 1, 1));
    OK(stream_write(origin, words, 1));
    order(branch, origin);
    OK(stream_write(origin, words + 2, 1));
    cudaGraphExec_t executable = end();
    cr_assert_eq(status_of(branch), cudaStreamCaptureStatusNone);

    OK(cudaGraphLaunch(executable, origin));
    OK(cudaGraphExecDestroy(executable));
    await(words, 1);
    check_is_stuck(origin);
    cr_assert_eq(peek(words + 2), 0);
    WAITS_FOR(words + 1, cudaStreamSynchronize(origin));
    cr_assert_eq(words[2], 1);
}

Test(capture, external_events_bind_at_each_launch)
{
    cudaEvent_t done = new_event();
    FAILS(401, cudaEventRecordWithFlags(done, origin, cudaEventRecordExternal));
    begin(origin);
    OK(cudaStreamWaitEvent(origin, event, cudaEventWaitExternal));
    OK(cudaEventRecordWithFlags(done, origin, cudaEventRecordExternal));
    cudaGraphExec_t executable = end();
    for (int launch = 0; launch < 2; launch++) {
        gate *closed = close_gate(branch);
        OK(cudaEventRecord(event, branch));
        OK(cudaEventQuery(done));
        OK(cudaGraphLaunch(executable, origin));
        WAITS_FOR(closed, cudaEventSynchronize(done));
    }
    cr_assert_eq(gpusim_count("captured_nodes", 0), 2);
}

typedef struct {
    cudaGraph_t graph;
    const cudaGraphNode_t *nodes;
    size_t count;
} frontier;

static frontier frontier_of(cudaStream_t stream)
{
    frontier found;
    enum cudaStreamCaptureStatus status;
    OK(cudaStreamGetCaptureInfo(stream, &status, NULL, &found.graph, &found.nodes, NULL, &found.count));
    return found;
}

static cudaGraphNode_t add_leaf(cudaStream_t stream, cudaEvent_t recorded)
{
    cudaGraphNode_t leaf;
    frontier now = frontier_of(stream);
    OK(cudaGraphAddEventRecordNode(&leaf, now.graph, now.nodes, now.count, recorded));
    return leaf;
}

Test(capture, a_leaf_records_its_event_after_its_dependencies_alone)
{
    cudaEvent_t done = new_event(), later = new_event();
    begin(origin);
    cr_assert_eq(frontier_of(origin).count, 0);
    order(origin, branch);
    OK(stream_wait(origin, words, 1));
    OK(stream_wait(branch, words + 1, 1));
    order(branch, origin);
    order(branch, origin);
    cr_assert_eq(frontier_of(origin).count, 2);
    cudaGraphNode_t leaf = add_leaf(origin, done);
    OK(cudaGraphAddEventRecordNode(&leaf, frontier_of(origin).graph, &leaf, 1, later));
    cr_assert_eq(frontier_of(origin).count, 2);
    OK(stream_wait(origin, words + 2, 1));
    cudaGraphExec_t executable = end();
    cr_assert_eq(gpusim_count("captured_nodes", 0), 3);
    for (int last = 0; last < 2; last++) {
        words[last] = words[2] = 0;
        words[1 - last] = 1;
        OK(cudaGraphLaunch(executable, origin));
        WAITS_FOR(words + last, cudaEventSynchronize(last ? later : done));
        WAITS_FOR(words + 2, cudaStreamSynchronize(origin));
    }
}

Test(capture, a_leaf_needs_distinct_nodes_of_its_graph_and_joins_no_branch)
{
    begin(origin);
    order(origin, branch);
    OK(cudaMemsetAsync(words, 0, 4, branch));
    cudaGraphNode_t leaf = add_leaf(branch, event), added;
    cudaGraph_t graph = frontier_of(origin).graph;
    FAILS(1, cudaGraphAddEventRecordNode(&added, graph, (cudaGraphNode_t[]){leaf, leaf}, 2, event));
    FAILS(1, cudaGraphAddEventRecordNode(&added, graph, NULL, 1, event));
    FAILS(1, cudaGraphAddEventRecordNode(&added, graph, NULL, 0, NULL));
    check_ends_with(904, origin);

    begin(origin);
    add_leaf(origin, event);
    add_leaf(origin, event);
    FAILS(1, cudaGraphAddEventRecordNode(&added, frontier_of(origin).graph, &leaf, 1, event));
    check_ends_with(0, origin);
}

Test(capture, a_2d_copy_is_replayed)
{
    uint32_t *device = device_words(2);
    begin(origin);
    OK(cudaMemcpy2DAsync(device, 4, words, 8, 4, 2, cudaMemcpyDefault, origin));
    OK(cudaMemcpy2DAsync(words + 4, 12, device, 4, 4, 2, cudaMemcpyDefault, origin));
    cudaGraphExec_t executable = end();
    words[0] = 5;
    words[2] = 6;
    OK(cudaGraphLaunch(executable, origin));
    OK(cudaStreamSynchronize(origin));
    cr_assert_arr_eq(words + 4, ((uint32_t[]){5, 0, 0, 6}), 16);
}

Test(capture, launches_of_one_graph_never_overlap)
{
    begin(origin);
    OK(stream_write(origin, words, 1));
    cudaGraphExec_t executable = end();
    gate *closed = close_gate(origin);
    OK(cudaGraphLaunch(executable, origin));
    OK(cudaGraphLaunch(executable, branch));
    WAITS_FOR(closed, cudaStreamSynchronize(branch));
}

Test(capture, waiting_on_the_host_invalidates_it)
{
    begin(origin);
    FAILS(900, cudaStreamSynchronize(origin));
    cr_assert_eq(status_of(origin), cudaStreamCaptureStatusInvalidated);
    FAILS(901, cudaMemsetAsync(words, 0, 4, origin));
    check_ends_with(901, origin);

    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeRelaxed));
    FAILS(900, cudaDeviceSynchronize());
    check_ends_with(901, origin);

    begin(origin);
    OK(cudaEventRecord(event, origin));
    FAILS(907, cudaEventQuery(event));
    check_ends_with(901, origin);
    FAILS(907, cudaStreamWaitEvent(origin, event, 0));
    OK(cudaStreamSynchronize(origin));
}

Test(capture, the_legacy_stream_is_out_of_bounds_while_a_blocking_stream_captures)
{
    FAILS(900, cudaStreamBeginCapture(NULL, cudaStreamCaptureModeGlobal));
    begin(origin);
    OK(cudaMemsetAsync(words, 0, 4, NULL));
    check_ends_with(0, origin);

    cudaStream_t blocking = new_stream(0);
    begin(blocking);
    FAILS(906, cudaStreamIsCapturing(NULL, &(enum cudaStreamCaptureStatus){0}));
    cr_assert_eq(status_of(blocking), cudaStreamCaptureStatusActive);
    FAILS(906, cudaMemcpy(words, words + 1, 4, cudaMemcpyDefault));
    check_ends_with(901, blocking);
}

Test(capture, events_may_not_lead_out_of_it_or_into_another)
{
    OK(cudaEventRecord(event, branch));
    begin(origin);
    FAILS(905, cudaStreamWaitEvent(origin, event, 0));
    check_ends_with(901, origin);

    begin(origin);
    begin(branch);
    FAILS(401, cudaStreamBeginCapture(branch, cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(event, branch));
    FAILS(902, cudaStreamWaitEvent(origin, event, 0));
    check_ends_with(901, origin);
    check_ends_with(901, branch);
}

Test(capture, must_end_where_it_began_with_all_branches_joined)
{
    begin(origin);
    order(origin, branch);
    OK(cudaMemsetAsync(words, 0, 4, branch));
    check_ends_with(904, origin);

    begin(origin);
    order(origin, branch);
    check_ends_with(903, branch);
    check_ends_with(901, origin);
}

static void end_with(void *error)
{
    check_ends_with(*(int *)error, origin);
}

Test(capture, only_a_relaxed_one_may_end_on_another_thread)
{
    begin(origin);
    run_on_other_thread(end_with, &(int){908});
    OK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeRelaxed));
    run_on_other_thread(end_with, &(int){0});
}

typedef struct {
    enum cudaStreamCaptureMode capture_mode, thread_mode;
    bool on_other_thread;
    int error;
} mode_case;

static void allocate_in_mode(void *argument)
{
    const mode_case *given = argument;
    enum cudaStreamCaptureMode mode = given->thread_mode;
    void *memory;
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
    cr_assert_eq(mode, cudaStreamCaptureModeGlobal);
    FAILS(given->error, cudaMalloc(&memory, 4));
    OK(cudaThreadExchangeStreamCaptureMode(&mode));
}

Test(capture, the_modes_decide_who_may_allocate)
{
    const enum cudaStreamCaptureMode global = cudaStreamCaptureModeGlobal,
                                     relaxed = cudaStreamCaptureModeRelaxed;
    const enum cudaStreamCaptureMode local = cudaStreamCaptureModeThreadLocal;
    mode_case cases[] = {
        {global, global, false, 900}, {global, global, true, 900}, {global, local, true, 0},
        {global, relaxed, true, 0},   {global, relaxed, false, 0}, {local, global, false, 900},
        {local, local, false, 900},   {local, global, true, 0},    {relaxed, global, false, 0},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        OK(cudaStreamBeginCapture(origin, cases[i].capture_mode));
        if (cases[i].on_other_thread)
            run_on_other_thread(allocate_in_mode, &cases[i]);
        else
            allocate_in_mode(&cases[i]);
        check_ends_with(cases[i].error ? 901 : 0, origin);
    }
}

static void count_destruction(void *word)
{
    poke(word, peek(word) + 1);
}

Test(capture, a_user_object_lives_until_the_last_launch_of_a_graph_that_holds_it_has_ended)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaUserObject_t object;
    FAILS(1, cudaUserObjectCreate(&object, words, count_destruction, 1, 0));
    OK(cudaUserObjectCreate(&object, words, count_destruction, 2, cudaUserObjectNoDestructorSync));
    begin(origin);
    OK(cudaLaunchHostFunc(origin, double_word, &words[1]));
    OK(cudaStreamEndCapture(origin, &graph));
    OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
    FAILS(1, cudaUserObjectRelease(object, 2));
    OK(cudaUserObjectRelease(object, 1));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    gate *closed = close_gate(origin);
    OK(cudaGraphLaunch(executable, origin));
    OK(cudaGraphExecDestroy(executable));
    pause_briefly();
    cr_assert_eq(peek(words), 0);
    open_gate(closed);
    await(words, 1);
}
