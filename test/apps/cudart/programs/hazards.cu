// The shared patterns of ordering bugs, each with its fix.

#include "common.cuh"
#include <vector>

CASE(accumulate_unzeroed) {
  cudaStream_t caller = newStream();
  int *faces = deviceInts(), *normals = deviceInts();
  fill<<<1, N, 0, caller>>>(faces, 1);
  if (fixed) OK(cudaMemsetAsync(normals, 0, BYTES, caller));
  add<<<1, N, 0, caller>>>(faces, normals);
  twice<<<1, N, 0, caller>>>(normals, normals);
  EXPECT(fetch(normals) == 2);
}

CASE(allocated_on_another_stream) {
  cudaStream_t worker = newStream();
  int *count = pooledInts(fixed ? worker : 0);
  OK(cudaMemsetAsync(count, 0, BYTES, worker));
  add<<<1, N, 0, worker>>>(count, count);
  OK(cudaStreamSynchronize(worker));
  OK(cudaFreeAsync(count, worker));
}

CASE(capture_ended_with_open_fork) {
  cudaStream_t a = newStream(), b = newStream();
  int *x = deviceInts(), *y = deviceInts();
  OK(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
  fill<<<1, N, 0, a>>>(x, 1);
  order(a, b);
  twice<<<1, N, 0, b>>>(x, y);
  if (fixed) order(b, a);
  cudaGraphLaunch(endCapture(a), a);
  if (fixed) EXPECT(fetch(y) == 2);
}

CASE(count_read_in_capture) {
  cudaStream_t main = newStream();
  int *counts = deviceInts(), *n = deviceInts(), *stats = deviceInts(), *hostN = pinnedInts();
  OK(cudaMemsetAsync(counts, 0, BYTES, main));
  OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  if (!fixed) {
    twice<<<1, N, 0, main>>>(counts, n);
    cudaMemcpyAsync(hostN, n, sizeof(int), cudaMemcpyDeviceToHost, main);
    cudaStreamSynchronize(main);
  }
  twice<<<1, N, 0, main>>>(counts, stats);
  cudaGraphLaunch(endCapture(main), main);
  OK(cudaStreamSynchronize(main));
}

CASE(default_stream_download) {
  cudaStream_t caller = newStream();
  int *distances = deviceInts(), onHost[N];
  fill<<<1, N, 0, caller>>>(distances, 7);
  if (fixed) {
    OK(cudaMemcpyAsync(onHost, distances, BYTES, cudaMemcpyDeviceToHost, caller));
    OK(cudaStreamSynchronize(caller));
  } else OK(cudaMemcpy(onHost, distances, BYTES, cudaMemcpyDeviceToHost));
  EXPECT(onHost[0] == 7);
}

CASE(event_recorded_twice) {
  cudaStream_t a = newStream(), b = newStream(), main = newStream();
  cudaEvent_t done = newEvent();
  int *x = deviceInts(), *y = deviceInts();
  fill<<<1, N, 0, a>>>(x, 1);
  fill<<<1, N, 0, b>>>(y, 2);
  OK(cudaEventRecord(done, a));
  if (fixed) OK(cudaStreamWaitEvent(main, done));
  OK(cudaEventRecord(done, b));
  OK(cudaStreamWaitEvent(main, done));
  add<<<1, N, 0, main>>>(x, y);
  EXPECT(fetch(y) == 3);
}

CASE(free_as_barrier) {
  cudaStream_t caller = newStream();
  int *result = pinnedInts(), *tree = deviceInts();
  fill<<<1, N, 0, caller>>>(tree, 4);
  twice<<<1, N, 0, caller>>>(tree, result);
  if (fixed) OK(cudaStreamSynchronize(caller));
  OK(cudaFree(tree));
  EXPECT(result[0] == 8);
}

CASE(freed_by_hand_and_by_owner) {
  struct Image {
    int *pixels = deviceInts();
    ~Image() { cudaFree(pixels); }
  } from, to;
  int picture[N] = {5};
  OK(cudaMemcpy(from.pixels, picture, BYTES, cudaMemcpyHostToDevice));
  twice<<<1, N>>>(from.pixels, to.pixels);
  OK(cudaMemcpy(picture, to.pixels, BYTES, cudaMemcpyDeviceToHost));
  if (!fixed) OK(cudaFree(from.pixels));
  EXPECT(picture[0] == 10);
}

CASE(gradient_tail_unwritten) {
  cudaStream_t main = newStream();
  int *packed = pooledInts(main), *gradient = pooledInts(main), *upstream = pooledInts(main);
  fill<<<1, N, 0, main>>>(packed, 1);
  if (fixed) OK(cudaMemsetAsync(gradient, 0, BYTES, main));
  twice<<<1, N / 2, 0, main>>>(packed, gradient);
  twice<<<1, N / 4, 0, main>>>(packed, gradient + 3 * N / 4);
  twice<<<1, N, 0, main>>>(gradient, upstream);
  EXPECT(fetch(upstream + N / 2) == 0);
}

CASE(graph_free_on_wrong_branch) {
  cudaStream_t main = newStream(), fork = newStream();
  int *out = deviceInts();
  OK(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  order(main, fork);
  int *temporary = pooledInts(fork);
  fill<<<1, N, 0, fork>>>(temporary, 3);
  twice<<<1, N, 0, fork>>>(temporary, out);
  OK(cudaFreeAsync(temporary, fixed ? fork : main));
  order(fork, main);
  cudaGraphExec_t graph = endCapture(main);
  OK(cudaGraphLaunch(graph, main));
  OK(cudaGraphLaunch(graph, main));
  EXPECT(fetch(out) == 6);
}

CASE(graph_outlives_workspace) {
  cudaStream_t stream = newStream();
  int *work = deviceInts(), *evalWork = fixed ? deviceInts() : work;
  cudaGraphExec_t graphs[2];
  for (int i = 0; i < 2; i++) {
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    fill<<<1, N, 0, stream>>>(i ? evalWork : work, i);
    graphs[i] = endCapture(stream);
    OK(cudaGraphLaunch(graphs[i], stream));
  }
  OK(cudaStreamSynchronize(stream));
  OK(cudaFree(evalWork));
  OK(cudaGraphLaunch(graphs[0], stream));
}

CASE(offload_source_freed) {
  cudaStream_t main = newStream(), side = newStream();
  int *stash = pinnedInts(), *activation = pooledInts(main);
  fill<<<1, N, 0, main>>>(activation, 9);
  order(main, side);
  OK(cudaMemcpyAsync(stash, activation, BYTES, cudaMemcpyDeviceToHost, side));
  if (fixed) order(side, main);
  OK(cudaFreeAsync(activation, main));
  OK(cudaMemsetAsync(pooledInts(main), 0, BYTES, main));
  OK(cudaDeviceSynchronize());
  EXPECT(stash[0] == 9);
}

CASE(pageable_source_dropped) {
  cudaStream_t stream = newStream();
  int *program = pooledInts(stream), *text = pooledInts(stream);
  {
    std::vector<int> table(N, 6);
    OK(cudaMemcpyAsync(program, table.data(), BYTES, cudaMemcpyHostToDevice, stream));
    if (fixed) OK(cudaStreamSynchronize(stream));
  }
  twice<<<1, N, 0, stream>>>(program, text);
  EXPECT(fetch(text) == 12);
}

CASE(pageable_upload_tail) {
  cudaStream_t queue = newStream();
  int *data = deviceInts(), *out = deviceInts();
  OK(cudaMemcpy(data, std::vector<int>(N, 5).data(), BYTES, cudaMemcpyHostToDevice));
  if (fixed) OK(cudaStreamSynchronize(0));
  twice<<<1, N, 0, queue>>>(data, out);
  EXPECT(fetch(out) == 10);
}

CASE(peer_copy_into_recycled_block) {
  cudaStream_t side = newStream();
  int *source = deviceInts();
  OK(cudaMemsetAsync(source, 0, BYTES, side));
  OK(cudaSetDevice(1));
  int *block = deviceInts();
  fill<<<1, N>>>(block, 1);
  if (fixed) order(0, side);
  OK(cudaMemcpyPeerAsync(block, 1, source, 0, BYTES, side));
  cudaEvent_t copied = newEvent();
  OK(cudaEventRecord(copied, side));
  OK(cudaStreamWaitEvent(0, copied));
  EXPECT(fetch(block) == 0);
}

CASE(pinned_input_refilled) {
  cudaStream_t gpu = newStream();
  cudaEvent_t uploaded = newEvent();
  int *staging = pinnedInts(), *input = deviceInts(), *out = deviceInts(2 * N);
  for (int batch = 0; batch < 2; batch++) {
    if (fixed) OK(cudaEventSynchronize(uploaded));
    for (int i = 0; i < N; i++) staging[i] = batch + 1;
    OK(cudaMemcpyAsync(input, staging, BYTES, cudaMemcpyHostToDevice, gpu));
    OK(cudaEventRecord(uploaded, gpu));
    twice<<<1, N, 0, gpu>>>(input, out + batch * N);
  }
  EXPECT(fetch(out) == 2);
}

CASE(stream_waits_host_reads) {
  cudaStream_t compute = newStream(), copy = newStream();
  cudaEvent_t copied = newEvent();
  int *result = deviceInts(), *onHost = pinnedInts();
  fill<<<1, N, 0, compute>>>(result, 3);
  order(compute, copy);
  OK(cudaMemcpyAsync(onHost, result, BYTES, cudaMemcpyDeviceToHost, copy));
  OK(cudaEventRecord(copied, copy));
  OK(fixed ? cudaEventSynchronize(copied) : cudaStreamWaitEvent(compute, copied));
  EXPECT(onHost[0] == 3);
}

CASE(workspace_cleared_on_default) {
  for (cudaStream_t caller : {newStream(cudaStreamDefault), newStream()}) {
    int *work = deviceInts();
    OK(cudaMemsetAsync(work, 0, BYTES, fixed ? caller : 0));
    add<<<1, N, 0, caller>>>(work, work);
    OK(cudaDeviceSynchronize());
  }
}
