#include "runtime/user_object.h"

#include "runtime/host_function.h"

#include <stdlib.h>

struct CUuserObject_st {
    LIST_ENTRY(CUuserObject_st) link;
    unsigned owned; /* by the program */
    unsigned held;  /* by graphs */
    operation *destruction;
};

static LIST_HEAD(, CUuserObject_st) objects;

user_object *user_object_create(cudaHostFn_t destructor, void *argument, unsigned references)
{
    user_object *self = allocate_zeroed(sizeof *self);
    self->owned = references;
    self->destruction = host_function_create(0, destructor, argument);
    LIST_INSERT_HEAD(&objects, self, link);
    return self;
}

unsigned user_object_count_owned(const user_object *handle)
{
    const user_object *each;
    LIST_FOREACH (each, &objects, link)
        if (each == handle)
            return each->owned;
    return 0;
}

void user_object_release(user_object *self, unsigned count)
{
    self->owned -= count;
    if (self->owned || self->held)
        return;
    engine_submit(self->destruction);
    operation_release(self->destruction);
    LIST_REMOVE(self, link);
    free(self);
}

void user_object_hold(user_object *self)
{
    self->held++;
}

void user_object_let_go(user_object *self, operation *last_use)
{
    operation_depend_on(self->destruction, last_use);
    self->held--;
    user_object_release(self, 0);
}
