#include "topo/source.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/parse.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_FILE (64 * MIB)
#define REMEDY "`lstopo --whole-io machine.xml` writes one"

struct document {
    const char *path;
    char *text; /* ends in a NUL */
    size_t length;
};

static shmccl_status read_document(struct document *document)
{
    FILE *file = fopen(document->path, "re");
    if (!file)
        return error_system("cannot open %s", document->path);
    document->text = malloc(LARGEST_FILE + 1);
    if (document->text) {
        document->length = fread(document->text, 1, LARGEST_FILE, file);
        document->text[document->length] = '\0';
    }
    shmccl_status status = SHMCCL_OK;
    if (!document->text || ferror(file))
        status = error_system("cannot read %s", document->path);
    else if (!feof(file))
        status = error_set(SHMCCL_ERR_ARGUMENT, "%s is too large to be a topology", document->path);
    fclose(file);
    return status;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/*
 * Undoes what an editor or a Windows shell may have done to the ASCII that hwloc writes: UTF-16, a byte order
 * mark, carriage returns and blank lines on top.
 */
static void restore_ascii(struct document *document)
{
    const unsigned char *bytes = (const unsigned char *)document->text;
    size_t low = starts_with(document->text, "\xfe\xff");
    size_t step = low || starts_with(document->text, "\xff\xfe") ? 2 : 1;
    size_t length = 0;
    for (size_t at = 0; at + step <= document->length; at += step) {
        bool is_ascii = bytes[at + low] < 0x80 && (step == 1 || bytes[at + 1 - low] == 0);
        char letter = (char)bytes[at + low];
        if (is_ascii && letter != '\r' && (length > 0 || !strchr(" \t\n", letter)))
            document->text[length++] = letter;
    }
    document->text[length] = '\0';
    document->length = length;
}

static shmccl_status explain_refusal(const struct document *document)
{
    const char *root = strstr(document->text, "<topology");
    const char *version = root ? strstr(root, "version=\"") : NULL;
    if (parse_is_blank(document->text))
        return error_set(SHMCCL_ERR_ARGUMENT, "%s is empty", document->path);
    if (!root)
        return error_set(SHMCCL_ERR_ARGUMENT, "%s is %s; " REMEDY, document->path,
                         document->text[0] == '<' ? "XML, but no topology of hwloc" : "no XML file");
    if (!strstr(root, "</topology>"))
        return error_set(SHMCCL_ERR_ARGUMENT, "%s is cut off: it ends before </topology>", document->path);
    if (version && strtol(version + strlen("version=\""), NULL, 10) > HWLOC_VERSION_MAJOR)
        return error_set(SHMCCL_ERR_ARGUMENT,
                         "%s comes from a newer hwloc than " HWLOC_VERSION
                         "; write it with `lstopo --export-xml-flags v%d`",
                         document->path, HWLOC_VERSION_MAJOR);
    return error_set(SHMCCL_ERR_ARGUMENT,
                     "%s is malformed, and hwloc refuses it; with HWLOC_XML_VERBOSE=1 it says where",
                     document->path);
}

static shmccl_status load_file(hwloc_topology_t topology, const char *path)
{
    struct document document = {.path = path};
    shmccl_status status = read_document(&document);
    if (status == SHMCCL_OK) {
        restore_ascii(&document);
        /* These have the GPUs' names. On a live machine, looking for them would load OpenCL and call X. */
        hwloc_topology_set_type_filter(topology, HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
        if (hwloc_topology_set_xmlbuffer(topology, document.text, (int)document.length + 1) != 0 ||
            hwloc_topology_load(topology) != 0)
            status = explain_refusal(&document);
    }
    free(document.text);
    return status;
}

/* False under gVisor. hwloc then only counts the CPUs, but complains on stderr if it tries sysfs first. */
static bool sysfs_describes_cpus(void)
{
    const char *root = getenv("HWLOC_FSROOT");
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/sys/devices/system/cpu/cpu*/topology", root ? root : "");
    glob_t found = {0};
    bool is_found = glob(pattern, GLOB_NOSORT, NULL, &found) != GLOB_NOMATCH;
    globfree(&found);
    return is_found;
}

static shmccl_status load(const char *xml_file, enum hwloc_type_filter_e devices, hwloc_topology_t *topology)
{
    hwloc_topology_t loaded;
    if (hwloc_topology_init(&loaded) != 0)
        return error_system("cannot start hwloc");
    /* The x86 back end moves the thread from CPU to CPU. Where that has no effect, the whole load fails. */
    hwloc_topology_set_flags(loaded, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                         HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    hwloc_topology_set_type_filter(loaded, HWLOC_OBJ_BRIDGE, devices);
    hwloc_topology_set_type_filter(loaded, HWLOC_OBJ_PCI_DEVICE, devices);
    /* sysfs has the same devices. This plug-in adds only their names, and leaks memory on every load. */
    hwloc_topology_set_components(loaded, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "pci");
    if (!xml_file && !sysfs_describes_cpus())
        hwloc_topology_set_components(loaded, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "linux:cpu");

    shmccl_status status = SHMCCL_OK;
    if (xml_file)
        status = load_file(loaded, xml_file);
    else if (hwloc_topology_load(loaded) != 0)
        status = error_system("hwloc cannot read this machine");
    if (status == SHMCCL_OK)
        *topology = loaded;
    else
        hwloc_topology_destroy(loaded);
    return status;
}

shmccl_status source_load(const char *xml_file, hwloc_topology_t *topology)
{
    return load(xml_file, HWLOC_TYPE_FILTER_KEEP_ALL, topology);
}

shmccl_status source_load_cpus(hwloc_topology_t *topology)
{
    return load(NULL, HWLOC_TYPE_FILTER_KEEP_NONE, topology);
}
