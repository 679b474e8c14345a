/* Graphs: operations that were captured and not run, in an order in which each follows what it depends on. */
#pragma once

#include "runtime/engine.h"

enum {
    NO_NODE = -1
};

typedef struct CUgraph_st graph;

graph *graph_create(void);
void graph_free(graph *self);

/* Takes over the reference to `work`, and returns the new node. Either dependency may be NO_NODE. */
int graph_add(graph *self, operation *work, int first_dependency, int second_dependency);

/* Whether every node that does anything is `last`, or comes before it. */
bool graph_ends_at(const graph *self, int last);

/* Graphs and executable graphs that exist. */
size_t graphs_count(void);
