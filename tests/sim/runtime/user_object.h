/*
 * User objects: reference counts that graphs can hold. The destructor runs as a host function, once the last
 * reference has gone and the launches of all graphs that held one have ended.
 */
#pragma once

#include "runtime/engine.h"

typedef struct CUuserObject_st user_object;

user_object *user_object_create(cudaHostFn_t destructor, void *argument, unsigned references);
/* How many references the program has. 0 if the handle names no live object. */
unsigned user_object_count_owned(const user_object *handle);
/* Drops some of the program's references. */
void user_object_release(user_object *self, unsigned count);

/* A graph's reference. `last_use` may be NULL. */
void user_object_hold(user_object *self);
void user_object_let_go(user_object *self, operation *last_use);
