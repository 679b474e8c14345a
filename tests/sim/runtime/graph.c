#include "runtime/graph.h"

#include <stdlib.h>

typedef struct {
    operation *work;
    int dependencies[2];
} node;

/* An executable graph is a copy, marked as such. */
struct CUgraph_st {
    LIST_ENTRY(CUgraph_st) link;
    bool is_executable;
    node *nodes;
    int node_count;
    operation *last_launch;
};

static LIST_HEAD(, CUgraph_st) graphs;

graph *graph_create(void)
{
    graph *self = allocate_zeroed(sizeof *self);
    LIST_INSERT_HEAD(&graphs, self, link);
    return self;
}

void graph_free(graph *self)
{
    LIST_REMOVE(self, link);
    for (int i = 0; i < self->node_count; i++)
        operation_release(self->nodes[i].work);
    operation_release(self->last_launch);
    free(self->nodes);
    free(self);
}

int graph_add(graph *self, operation *work, int first_dependency, int second_dependency)
{
    self->nodes = reserve_one_more(self->nodes, self->node_count, sizeof *self->nodes);
    self->nodes[self->node_count] = (node){work, {first_dependency, second_dependency}};
    return self->node_count++;
}

bool graph_ends_at(const graph *self, int last)
{
    bool *is_reached = allocate_zeroed(self->node_count + 1);
    bool ends = true;
    for (int i = self->node_count - 1; i >= 0; i--) {
        const node *each = &self->nodes[i];
        if (i != last && !is_reached[i]) {
            ends = ends && each->work->type == &marker_type;
            continue;
        }
        for (int j = 0; j < 2; j++)
            if (each->dependencies[j] != NO_NODE)
                is_reached[each->dependencies[j]] = true;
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

graph *graph_instantiate(const graph *original)
{
    graph *self = graph_create();
    self->is_executable = true;
    for (int i = 0; i < original->node_count; i++) {
        const node *each = &original->nodes[i];
        graph_add(self, operation_retain(each->work), each->dependencies[0], each->dependencies[1]);
    }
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
        for (int j = 0; j < 2; j++)
            if (each->dependencies[j] != NO_NODE)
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
