/* A stand-in for NVIDIA's management library, with two GPUs. Files in the directory STATE say what
 * holds of them. With "busy" the second has somebody else's work, with "mig" the first is divided
 * into two slices, and with "broken" the library does not match the driver. */
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define HOLDS(name) (access(STATE "/" name, F_OK) == 0)

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_FOUND = 6, VERSION_MISMATCH = 18 };
/* The cards' handles are 1 and 2. */
enum { FIRST_SLICE = 10 };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct rates { unsigned gpu, memory; };

int nvmlInit_v2(void) { return HOLDS("broken") ? VERSION_MISMATCH : SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) {
    *device = index + 1;
    return index < 2 ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetMigMode(uintptr_t device, unsigned *current, unsigned *pending) {
    *current = *pending = device == 1 && HOLDS("mig");
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(uintptr_t device, unsigned *count) {
    *count = 7;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t device, unsigned index, uintptr_t *slice) {
    *slice = FIRST_SLICE + index;
    return index < 2 ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetName(uintptr_t device, char *name, unsigned size) {
    snprintf(name, size, "NVIDIA A100-SXM4-40GB%s", device < FIRST_SLICE ? "" : " MIG 3g.20gb");
    return SUCCESS;
}

int nvmlDeviceGetUUID(uintptr_t device, char *uuid, unsigned size) {
    snprintf(uuid, size, "%s-%ua-0000", device < FIRST_SLICE ? "GPU" : "MIG", (unsigned)device);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(uintptr_t device, struct memory *memory) {
    memory->total = 40ull << 30;
    memory->used = (unsigned long long)device << 30;
    return SUCCESS;
}

int nvmlDeviceGetTemperature(uintptr_t device, int sensor, unsigned *degrees) {
    *degrees = 40 + device;
    return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(uintptr_t device, struct rates *rates) {
    rates->gpu = device == 2 && HOLDS("busy") ? 75 : 0;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count, void *processes) {
    *count = 0;
    return SUCCESS;
}
