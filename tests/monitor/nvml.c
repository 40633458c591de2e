/* A stand-in for NVIDIA's management library, with two GPUs. The second is busy with somebody
 * else's work while the file BUSY exists. */
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2 };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct rates { unsigned gpu, memory; };

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) {
    *device = index + 1;
    return index < 2 ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetName(uintptr_t device, char *name, unsigned size) {
    snprintf(name, size, "NVIDIA A100-SXM4-40GB");
    return SUCCESS;
}

int nvmlDeviceGetUUID(uintptr_t device, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-%ua-0000", (unsigned)device);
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
    rates->gpu = device == 2 && access(BUSY, F_OK) == 0 ? 75 : 0;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count, void *processes) {
    *count = 0;
    return SUCCESS;
}
