/* Two models in one program, through every function of the API. Arguments: the two weights files. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "first/model.h"
#include "second/model.h"

static float x[1 << 16];

static int thread_count(void) {
    char line[256];
    int count = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &count);
    fclose(status);
    return count;
}

static int mapping_count(void) {
    int count = 0, byte;
    FILE *maps = fopen("/proc/self/maps", "r");
    while ((byte = fgetc(maps)) != EOF) count += byte == '\n';
    fclose(maps);
    return count;
}

static void *come_and_go(void *path) {
    for (int turn = 0; turn < 20; turn++) {
        first_net *net;
        assert(first_create((const char *)path, 1 + turn % 5, &net) == FIRST_OK);
        for (int run = 0; run < turn % 3; run++) assert(first_run(net, x) == FIRST_OK);
        first_destroy(net);
    }
    return NULL;
}

int main(int argc, char **argv) {
    static char weights[1 << 20];
    size_t size = fread(weights, 1, sizeof weights, fopen(argv[2], "rb"));
    first_net *first = (first_net *)x;
    second_net *second;
    pthread_t other;
    int mappings;

    assert(argc == 3 && first_inputs[0].count <= sizeof x / sizeof *x);
    for (size_t i = 0; i < first_inputs[0].count; i++) x[i] = (float)(i % 7);
    assert(first_create(argv[2], 1, &first) == FIRST_WRONG_WEIGHTS && !first);
    assert(first_create(argv[1], 0, &first) == FIRST_BAD_ARGUMENT);
    assert(first_create(NULL, 1, &first) == FIRST_BAD_ARGUMENT);
    assert(first_create(argv[1], 1, NULL) == FIRST_BAD_ARGUMENT);
    assert(first_run(NULL, x) == FIRST_BAD_ARGUMENT);
    first_destroy(NULL);

    mappings = mapping_count();
    assert(first_create(argv[1], 1, &first) == FIRST_OK);
    first_destroy(first);
    assert(mapping_count() == mappings);

    assert(first_create(argv[1], 1000, &first) == FIRST_OK && thread_count() == 4);
    assert(second_create_from_memory(weights, size, 1, &second) == SECOND_OK);
    assert(first_run(first, NULL) == FIRST_BAD_ARGUMENT);
    pthread_create(&other, NULL, come_and_go, argv[1]);
    come_and_go(argv[1]);
    assert(first_run(first, x) == FIRST_OK && second_run(second, x) == SECOND_OK);
    pthread_join(other, NULL);
    assert(!first_output(first, "nothing") && !first_output(first, NULL));
    fwrite(first_output(first, "y"), 1, first_outputs[0].bytes, stdout);
    fwrite(second_output(second, "y"), 1, second_outputs[0].bytes, stdout);
    first_destroy(first);
    second_destroy(second);
    for (int look = 0; thread_count() > 1; look++) assert(look < 100000); /* A joined one lingers briefly. */
    return 0;
}
