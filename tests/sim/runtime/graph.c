#include "runtime/graph.h"

#include <stdlib.h>

typedef struct {
    operation *work;
    int *dependencies;
    size_t dependency_count;
    bool is_leaf;
} node;

/* An executable graph is a copy, marked as such. */
struct CUgraph_st {
    LIST_ENTRY(CUgraph_st) link;
    uint32_t id;
    bool is_executable;
    node *nodes;
    int node_count;
    operation *last_launch;
    user_object **objects;
    size_t object_count;
};

static LIST_HEAD(, CUgraph_st) graphs;
static uint32_t last_id;

graph *graph_create(void)
{
    graph *self = allocate_zeroed(sizeof *self);
    self->id = ++last_id;
    LIST_INSERT_HEAD(&graphs, self, link);
    return self;
}

void graph_free(graph *self)
{
    LIST_REMOVE(self, link);
    for (int i = 0; i < self->node_count; i++) {
        operation_release(self->nodes[i].work);
        free(self->nodes[i].dependencies);
    }
    for (size_t i = 0; i < self->object_count; i++)
        user_object_let_go(self->objects[i], self->last_launch);
    operation_release(self->last_launch);
    free(self->objects);
    free(self->nodes);
    free(self);
}

static int append(graph *self, operation *work, const int *dependencies, size_t count)
{
    node added = {.work = work, .dependencies = allocate_zeroed((count + 1) * sizeof(int))};
    for (size_t i = 0; i < count; i++)
        if (dependencies[i] != NO_NODE)
            added.dependencies[added.dependency_count++] = dependencies[i];
    self->nodes = reserve_one_more(self->nodes, self->node_count, sizeof *self->nodes);
    self->nodes[self->node_count] = added;
    return self->node_count++;
}

int graph_add(graph *self, operation *work, int first_dependency, int second_dependency)
{
    return append(self, work, (int[]){first_dependency, second_dependency}, 2);
}

static bool is_marker(const node *self)
{
    return self->work->type == &marker_type;
}

/* A handle names its graph too, so one from an earlier capture is always detected. */
static cudaGraphNode_t handle_of(const graph *self, int index)
{
    return (cudaGraphNode_t)((uintptr_t)self->id << 32 | (uint32_t)index);
}

static int index_of(const graph *self, cudaGraphNode_t handle)
{
    uintptr_t index = (uintptr_t)handle - (uintptr_t)handle_of(self, 0);
    return index < (uintptr_t)self->node_count && !is_marker(&self->nodes[index]) ? (int)index : NO_NODE;
}

cudaGraphNode_t graph_add_leaf(graph *self, operation *work, const cudaGraphNode_t *dependencies,
                               size_t count)
{
    int *indices = allocate_zeroed((count + 1) * sizeof *indices);
    bool are_valid = true;
    for (size_t i = 0; i < count && are_valid; i++) {
        indices[i] = index_of(self, dependencies[i]);
        are_valid = indices[i] != NO_NODE;
        for (size_t j = 0; j < i; j++)
            are_valid = are_valid && indices[j] != indices[i];
    }
    int leaf = are_valid ? append(self, work, indices, count) : NO_NODE;
    free(indices);
    if (leaf == NO_NODE) {
        operation_release(work);
        return NULL;
    }
    self->nodes[leaf].is_leaf = true;
    return handle_of(self, leaf);
}

static void reach_dependencies(const node *self, bool *is_reached)
{
    for (size_t i = 0; i < self->dependency_count; i++)
        is_reached[self->dependencies[i]] = true;
}

cudaGraphNode_t *graph_handles_at(const graph *self, int last, size_t *count)
{
    cudaGraphNode_t *handles = NULL;
    bool *is_reached = allocate_zeroed(self->node_count + 1);
    *count = 0;
    for (int i = last; i >= 0; i--) {
        if (i != last && !is_reached[i])
            continue;
        if (is_marker(&self->nodes[i])) {
            reach_dependencies(&self->nodes[i], is_reached);
        } else {
            handles = reserve_one_more(handles, *count, sizeof(cudaGraphNode_t));
            handles[(*count)++] = handle_of(self, i);
        }
    }
    free(is_reached);
    return handles;
}

bool graph_ends_at(const graph *self, int last)
{
    bool *is_reached = allocate_zeroed(self->node_count + 1);
    bool ends = true;
    for (int i = self->node_count - 1; i >= 0; i--) {
        const node *each = &self->nodes[i];
        if (i == last || is_reached[i])
            reach_dependencies(each, is_reached);
        else
            ends = ends && (is_marker(each) || each->is_leaf);
    }
    free(is_reached);
    return ends;
}

size_t graphs_count(void)
{
    size_t count = 0;
    const graph *each;
    LIST_FOREACH (each, &graphs, link)
        count++;
    return count;
}

graph *graph_find(const void *handle, bool is_executable)
{
    graph *each;
    LIST_FOREACH (each, &graphs, link)
        if (each == handle && each->is_executable == is_executable)
            return each;
    return NULL;
}

void graph_hold(graph *self, user_object *object)
{
    self->objects = reserve_one_more(self->objects, self->object_count, sizeof(user_object *));
    self->objects[self->object_count++] = object;
    user_object_hold(object);
}

graph *graph_instantiate(const graph *original)
{
    graph *self = graph_create();
    self->is_executable = true;
    for (int i = 0; i < original->node_count; i++) {
        const node *each = &original->nodes[i];
        append(self, operation_retain(each->work), each->dependencies, each->dependency_count);
    }
    for (size_t i = 0; i < original->object_count; i++)
        graph_hold(self, original->objects[i]);
    return self;
}

/* Submits a copy of each node between `start` and `end`. With the option `queues`, the
 * branches are serialised. */
static void replay(const graph *self, operation *start, operation *end)
{
    const bool is_deferred = start->is_deferred;
    operation **copies = allocate_zeroed((self->node_count + 1) * sizeof(operation *));
    for (int i = 0; i < self->node_count; i++) {
        const node *each = &self->nodes[i];
        copies[i] = operation_clone(each->work);
        copies[i]->is_deferred = is_deferred || each->work->is_deferred;
        operation_depend_on(copies[i], process.box.queues && i > 0 ? copies[i - 1] : start);
        for (size_t j = 0; j < each->dependency_count; j++)
            operation_depend_on(copies[i], copies[each->dependencies[j]]);
        engine_submit(copies[i]);
        operation_depend_on(end, copies[i]);
    }
    for (int i = 0; i < self->node_count; i++)
        operation_release(copies[i]);
    free(copies);
}

void graph_launch(graph *self, stream *target)
{
    operation *start = operation_create(&marker_type, target->gpu, 0);
    operation *end = operation_create(&marker_type, target->gpu, 0);
    operation_depend_on(start, self->last_launch);
    stream_append(target, start);
    replay(self, start, end);
    stream_append(target, end);
    operation_assign(&self->last_launch, end);
    operation_release(start);
    operation_release(end);
}
