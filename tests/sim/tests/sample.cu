// Squares 1000 numbers on the last GPU and prints their sum. With an argument, it also makes a call that the
// simulator does not know, and ignores the error.
#include <cstdio>

static __global__ void square(const int *input, int *output)
{
    output[threadIdx.x] = input[threadIdx.x] * input[threadIdx.x];
}

int main(int argument_count, char **)
{
    constexpr int count = 1000;
    int numbers[count];
    for (int i = 0; i < count; i++)
        numbers[i] = i + 1;

    int devices = 0, *buffer = nullptr;
    cudaDeviceProp properties;
    if (cudaGetDeviceCount(&devices) || cudaSetDevice(devices - 1) ||
        cudaGetDeviceProperties(&properties, devices - 1) || cudaMalloc(&buffer, 2 * sizeof numbers) ||
        cudaMemcpy(buffer, numbers, sizeof numbers, cudaMemcpyHostToDevice)) {
        printf("%s\n", cudaGetErrorName(cudaGetLastError()));
        return 1;
    }
    square<<<1, count>>>(buffer, buffer + count);
    cudaMemcpy(numbers, buffer + count, sizeof numbers, cudaMemcpyDeviceToHost);
    cudaFree(buffer);
    if (argument_count > 1)
        cudaFreeArray(nullptr);

    long sum = 0;
    for (int number : numbers)
        sum += number;
    printf("%d x %s: %ld\n", devices, properties.name, sum);
    return 0;
}
