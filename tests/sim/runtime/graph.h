/* Graphs: captured operations, stored in topological order. */
#pragma once

#include "runtime/stream.h"
#include "runtime/user_object.h"

enum {
    NO_NODE = -1
};

typedef struct CUgraph_st graph;

graph *graph_create(void);
void graph_free(graph *self);
/* NULL unless the handle names a live graph of that kind. */
graph *graph_find(const void *handle, bool is_executable);

/* Takes over the reference to `work`, and returns the new node. Either dependency may be NO_NODE. */
int graph_add(graph *self, operation *work, int first_dependency, int second_dependency);

/* Adds a node that need not be joined, and takes over the reference to `work`. Returns its handle, or NULL if
 * a dependency is named twice or is no node of this graph. */
cudaGraphNode_t graph_add_leaf(graph *self, operation *work, const cudaGraphNode_t *dependencies,
                               size_t count);

/* The handles of the nodes that `last` stands for, in an array that the caller frees. CUDA has no node for a
 * marker, so that stands for its dependencies. */
cudaGraphNode_t *graph_handles_at(const graph *self, int last, size_t *count);

/* Whether every node but the markers and leaves is `last` or an ancestor of it. If not, a branch was not
 * joined. */
bool graph_ends_at(const graph *self, int last);

/* The graph, and each executable copy that is made later, holds the object until it is freed. */
void graph_hold(graph *self, user_object *object);

/* Makes the executable copy of a graph. */
graph *graph_instantiate(const graph *original);
/* Appends one run of an executable graph to a stream. It also follows the graph's previous run. */
void graph_launch(graph *self, stream *target);

/* Graphs and executable graphs that exist. */
size_t graphs_count(void);
