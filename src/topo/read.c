/* Reduces hwloc's tree to a struct machine. An object's userdata points to its part, once it has one. */
#include "topo/machine.h"
#include "topo/source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NVIDIA_VENDOR 0x10de
#define DISPLAY_CLASS 0x03 /* VGA and 3D controllers; not NVSwitches, nor a card's audio */

struct reader {
    hwloc_topology_t topology;
    const char *sysfs_root; /* NULL if the topology comes from a file */
    struct machine *machine;
    struct part overflow; /* stands in for the parts that do not fit */
    bool has_overflowed;
};

static void set_name(struct part *part, const char *name)
{
    if (!name || part->name[0])
        return;
    snprintf(part->name, sizeof part->name, "%s", name);
    for (char *letter = part->name; *letter; letter++)
        if (*letter < ' ' || *letter > '~')
            *letter = '?';
}

/* The new part gets the CPUs of `object`, or those of `parent` if `object` is NULL. */
static struct part *add_part(struct reader *reader, enum part_kind kind, const struct part *parent,
                             hwloc_obj_t object)
{
    struct machine *machine = reader->machine;
    reader->has_overflowed |= machine->part_count == MACHINE_MAX_PARTS;
    if (reader->has_overflowed)
        return &reader->overflow;
    struct part *part = &machine->parts[machine->part_count++];
    *part = (struct part){.kind = kind, .parent = parent ? (int)(parent - machine->parts) : NO_PART};
    if (object) {
        object->userdata = part;
        part->number =
            (int)(object->os_index == HWLOC_UNKNOWN_INDEX ? object->logical_index : object->os_index);
        hwloc_bitmap_list_snprintf(part->cpus, sizeof part->cpus,
                                   hwloc_get_non_io_ancestor_obj(reader->topology, object)->cpuset);
    } else if (parent) {
        memcpy(part->cpus, parent->cpus, sizeof part->cpus);
    }
    return part;
}

/* The part of the first object of a type that has these CPUs; NULL if such objects split them. */
static struct part *part_with(const struct reader *reader, hwloc_obj_type_t type, hwloc_const_cpuset_t cpus)
{
    struct part *found = NULL;
    for (hwloc_obj_t object = NULL; (object = hwloc_get_next_obj_by_type(reader->topology, type, object));) {
        if (!hwloc_bitmap_intersects(cpus, object->cpuset))
            continue;
        if (!hwloc_bitmap_isincluded(cpus, object->cpuset))
            return NULL;
        found = found ? found : object->userdata;
    }
    return found;
}

/* The NUMA node, socket or machine that the object belongs to. */
static struct part *enclosing_part(const struct reader *reader, hwloc_obj_t object)
{
    hwloc_obj_t holder = hwloc_get_non_io_ancestor_obj(reader->topology, object);
    struct part *enclosing = NULL;
    if (object->type != HWLOC_OBJ_NUMANODE)
        enclosing = part_with(reader, HWLOC_OBJ_NUMANODE, holder->cpuset);
    enclosing = enclosing ? enclosing : part_with(reader, HWLOC_OBJ_PACKAGE, holder->cpuset);
    return enclosing ? enclosing : reader->machine->parts;
}

static void add_processors(struct reader *reader)
{
    hwloc_topology_t topology = reader->topology;
    struct part *root = add_part(reader, PART_MACHINE, NULL, hwloc_get_root_obj(topology));
    set_name(root, hwloc_obj_get_info_by_name(hwloc_get_root_obj(topology), "DMIProductName"));
    for (hwloc_obj_t socket = NULL;
         (socket = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PACKAGE, socket));)
        set_name(add_part(reader, PART_SOCKET, root, socket), hwloc_obj_get_info_by_name(socket, "CPUModel"));
    for (hwloc_obj_t node = NULL; (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node));)
        add_part(reader, PART_NUMA_NODE, enclosing_part(reader, node), node)->memory =
            node->attr->numanode.local_memory;
    int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    reader->machine->core_count = (int)hwloc_get_nbobjs_by_depth(topology, depth);
}

static bool has_address(hwloc_obj_t object)
{
    return object->type == HWLOC_OBJ_PCI_DEVICE ||
           (object->type == HWLOC_OBJ_BRIDGE && object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI);
}

/* A bridge's attributes start with those of a PCI device. */
static void format_bus_id(hwloc_obj_t object, char bus_id[BUS_ID_BYTES])
{
    const struct hwloc_pcidev_attr_s *address = &object->attr->pcidev;
    snprintf(bus_id, BUS_ID_BYTES, "%04x:%02x:%02x.%x", address->domain, address->bus, address->dev,
             address->func);
}

/* Below a host bridge comes a root port, and then for each switch its upstream port and a downstream one. */
static bool is_switch(hwloc_obj_t bridge)
{
    return has_address(bridge->parent) && !is_switch(bridge->parent);
}

static struct part *add_device(struct reader *reader, enum part_kind kind, hwloc_obj_t device);

/* The switch or host bridge above a PCI object, which is added if it is new. */
static struct part *part_above(struct reader *reader, hwloc_obj_t object)
{
    hwloc_obj_t bridge = object->parent;
    if (bridge->type != HWLOC_OBJ_BRIDGE)
        return enclosing_part(reader, object);
    if (bridge->userdata)
        return bridge->userdata;
    if (has_address(bridge))
        return is_switch(bridge) ? add_device(reader, PART_SWITCH, bridge) : part_above(reader, bridge);
    struct part *part = add_part(reader, PART_HOST_BRIDGE, enclosing_part(reader, bridge), bridge);
    snprintf(part->bus_id, sizeof part->bus_id, "%04x:%02x", bridge->attr->bridge.downstream.pci.domain,
             bridge->attr->bridge.downstream.pci.secondary_bus);
    return part;
}

static struct part *add_device(struct reader *reader, enum part_kind kind, hwloc_obj_t device)
{
    struct part *part = add_part(reader, kind, part_above(reader, device), device);
    format_bus_id(device, part->bus_id);
    part->link.gigabytes = device->attr->pcidev.linkspeed;
    char port[BUS_ID_BYTES];
    if (has_address(device->parent))
        format_bus_id(device->parent, port);
    if (reader->sysfs_root)
        link_read(reader->sysfs_root, part->bus_id, has_address(device->parent) ? port : NULL, &part->link);
    return part;
}

static void list_gpu(struct reader *reader, const struct part *part)
{
    struct machine *machine = reader->machine;
    reader->has_overflowed |= machine->gpu_count == MACHINE_MAX_GPUS;
    if (!reader->has_overflowed)
        machine->gpus[machine->gpu_count++] = (int)(part - machine->parts);
}

/* A card that hwloc does not see goes below the smallest part that is sure to contain it. */
static struct part *add_card(struct reader *reader, const struct card *card)
{
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(reader->topology, card->bus_id);
    if (device)
        return device->userdata ? device->userdata : add_device(reader, PART_GPU, device);
    for (int gpu = 0; gpu < reader->machine->gpu_count; gpu++)
        if (strcmp(machine_gpu(reader->machine, gpu)->bus_id, card->bus_id) == 0)
            return &reader->machine->parts[reader->machine->gpus[gpu]];
    struct part *part =
        add_part(reader, PART_GPU, enclosing_part(reader, hwloc_get_root_obj(reader->topology)), NULL);
    memcpy(part->bus_id, card->bus_id, sizeof part->bus_id);
    return part;
}

static uint64_t address_of(hwloc_obj_t device)
{
    const struct hwloc_pcidev_attr_s *address = &device->attr->pcidev;
    return (uint64_t)address->domain << 24 | address->bus << 16 | address->dev << 8 | address->func;
}

/* The NVIDIA GPU with the lowest address among those that have no part yet. */
static hwloc_obj_t next_gpu(hwloc_topology_t topology)
{
    hwloc_obj_t next = NULL;
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_pcidev(topology, device));) {
        bool is_gpu = device->attr->pcidev.vendor_id == NVIDIA_VENDOR &&
                      device->attr->pcidev.class_id >> 8 == DISPLAY_CLASS;
        if (is_gpu && !device->userdata && (!next || address_of(device) < address_of(next)))
            next = device;
    }
    return next;
}

static void add_gpus_on_the_bus(struct reader *reader)
{
    for (hwloc_obj_t device; !reader->has_overflowed && (device = next_gpu(reader->topology));) {
        struct part *part = add_device(reader, PART_GPU, device);
        for (hwloc_obj_t child = device->io_first_child; child; child = child->next_sibling)
            set_name(part, hwloc_obj_get_info_by_name(child, "GPUModel"));
        set_name(part, hwloc_obj_get_info_by_name(device, "PCIDevice"));
        char by_number[NAME_BYTES];
        snprintf(by_number, sizeof by_number, "NVIDIA device %04x", device->attr->pcidev.device_id);
        set_name(part, by_number);
        list_gpu(reader, part);
    }
}

shmccl_status machine_read(const char *xml_file, const struct card *cards, int card_count,
                           struct machine *machine)
{
    struct reader reader = {.machine = machine};
    TRY(source_load(xml_file, &reader.topology));
    /* hwloc's own variables can point it at a file, or at a copy of another machine's /sys. */
    if (!xml_file)
        reader.sysfs_root = hwloc_topology_is_thissystem(reader.topology) ? "" : getenv("HWLOC_FSROOT");
    machine->is_recording = !reader.sysfs_root;
    machine->part_count = 0;
    machine->gpu_count = 0;

    add_processors(&reader);
    for (int index = 0; index < card_count; index++) {
        struct part *part = add_card(&reader, &cards[index]);
        set_name(part, cards[index].name);
        list_gpu(&reader, part);
    }
    if (card_count == 0)
        add_gpus_on_the_bus(&reader);
    hwloc_topology_destroy(reader.topology);
    if (reader.has_overflowed)
        return error_set(SHMCCL_ERR_UNSUPPORTED, "the machine has more than %d GPUs or %d parts",
                         MACHINE_MAX_GPUS, MACHINE_MAX_PARTS);
    return SHMCCL_OK;
}
