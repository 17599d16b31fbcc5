#include "driver/emulator/captures.h"

#include <stdlib.h>

struct emu_capture {
  emu_object object;
  uint64_t id;
  size_t refs;  // One until it is released, and one for each launch that has not finished.
  bool ended;
  emu_timestamp launches;  // The ends of all of them.
  tl_dlist calls, objects;
};

// One graph at most can retain it.
typedef struct user_object {
  emu_object object;
  tl_dlist link;  // In that graph.
  size_t refs;
  CUhostFn destroy;
  void *data;
} user_object;

static void release_object(user_object *object, size_t count) {
  if ((object->refs -= count) == 0) {
    object->destroy(object->data);
    tl_emu_handle_close(&object->object);
    free(object);
  }
}

static void release(emu_capture *capture) {
  if (--capture->refs) {
    return;
  }
  TL_DLIST_EACH(link, &capture->calls) {
    emu_captured_call *call = TL_CONTAINER(link, emu_captured_call, link);
    free(call->owned);
    free(call);
  }
  TL_DLIST_EACH(link, &capture->objects) {
    // Its destructor tells the host that every launch has finished.
    (void)tl_emu_timestamp_join(&tl_emu.host, &capture->launches);
    tl_dlist_remove(link);
    release_object(TL_CONTAINER(link, user_object, link), 1);
  }
  tl_emu_timestamp_release(&capture->launches);
  free(capture);
}

static void destroy(void *capture) {
  tl_emu_handle_close(capture);
  release(capture);
}

void tl_emu_captures_close(emu_device *device) {
  tl_emu_handles_sweep(device, EMU_CAPTURE, destroy);
}

uint64_t tl_emu_capture_id(const emu_stream *stream) {
  return stream->captured ? stream->captured->id : 0;
}

void tl_emu_capture_add(emu_capture *capture, emu_captured_call *call) {
  tl_dlist_append(&capture->calls, &call->link);
}

void tl_emu_capture_discard(emu_stream *stream) {
  if (stream->captured) {
    destroy(stream->captured);
    stream->captured = NULL;
  }
}

// ---- The driver's calls ----

CUresult tl_emu_stream_get_capture(CUstream handle, CUstreamCaptureStatus *out_status,
                                   cuuint64_t *out_id, CUgraph *out_graph,
                                   const CUgraphNode **out_nodes, size_t *out_node_count) {
  EMU_CALL(stream_get_capture);
  EMU_REQUIRE(out_status && out_id && out_graph);
  if (out_nodes || out_node_count) {
    return EMU_INVALID("the emulator does not give a capture's dependencies");
  }
  EMU_RESOLVE(emu_stream, stream, handle, EMU_STREAM);
  EMU_TRY(tl_emu_need_context_of(stream->object.device));
  *out_status = stream->captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  if (stream->captured) {
    *out_id = stream->captured->id;
    *out_graph = stream->captured->object.handle;
  }
  return stream->object.device->lost;
}

CUresult tl_emu_user_object_create(CUuserObject *out_object, void *data, CUhostFn destroy_data,
                                   unsigned refs, unsigned flags) {
  EMU_CALL(user_object_create);
  EMU_REQUIRE(out_object && destroy_data);
  if (refs == 0 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) {
    return EMU_INVALID("it needs a reference, and the flag CU_USER_OBJECT_NO_DESTRUCTOR_SYNC");
  }
  emu_device *device = NULL;
  EMU_TRY(tl_emu_need_working_context(&device));
  user_object *object = malloc(sizeof *object);
  if (object) {
    *object = (user_object){.refs = refs, .destroy = destroy_data, .data = data};
    tl_dlist_init(&object->link);
  }
  if (!object || tl_emu_handle_open(&object->object, EMU_USER_OBJECT, device) != CUDA_SUCCESS) {
    free(object);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *out_object = object->object.handle;
  return CUDA_SUCCESS;
}

CUresult tl_emu_user_object_release(CUuserObject handle, unsigned count) {
  EMU_CALL(user_object_release);
  EMU_RESOLVE(user_object, object, handle, EMU_USER_OBJECT);
  if (count == 0 || count > object->refs - !tl_dlist_empty(&object->link)) {
    return EMU_INVALID("the caller does not own %u references", count);
  }
  release_object(object, count);
  return CUDA_SUCCESS;
}

CUresult tl_emu_graph_retain_object(CUgraph graph, CUuserObject handle, unsigned count,
                                    unsigned flags) {
  EMU_CALL(graph_retain_object);
  EMU_RESOLVE(emu_capture, capture, graph, EMU_CAPTURE);
  EMU_RESOLVE(user_object, object, handle, EMU_USER_OBJECT);
  if (count != 1 || flags || !tl_dlist_empty(&object->link)) {
    return EMU_INVALID("the emulator takes one reference by one graph, with no flags");
  }
  object->refs++;
  tl_dlist_append(&capture->objects, &object->link);
  return CUDA_SUCCESS;
}

// ---- The program's calls ----

tl_status tl_emulator_capture_stream(void *native_stream, bool captured) {
  static uint64_t last_id;
  EMU_CONTROL();
  emu_stream *stream = NULL;
  TL_TRY(tl_emu_find_stream(native_stream, &stream));
  if (!captured) {
    tl_emu_capture_discard(stream);
  } else if (!stream->captured) {
    emu_capture *capture = calloc(1, sizeof *capture);
    if (!capture ||
        tl_emu_handle_open(&capture->object, EMU_CAPTURE, stream->object.device) != CUDA_SUCCESS) {
      free(capture);
      return TL_FAIL(TL_OUT_OF_MEMORY, "out of host memory for a capture");
    }
    capture->id = ++last_id;
    capture->refs = 1;
    tl_dlist_init(&capture->calls);
    tl_dlist_init(&capture->objects);
    stream->captured = capture;
  }
  return TL_OK;
}

tl_status tl_emulator_end_capture(void *native_stream, tl_emulator_graph **out_graph) {
  TL_REQUIRE(out_graph);
  EMU_CONTROL();
  emu_stream *stream = NULL;
  TL_TRY(tl_emu_find_stream(native_stream, &stream));
  if (!stream->captured) {
    return TL_FAIL(TL_INVALID_STATE, "%s is not being captured", stream->name);
  }
  stream->captured->ended = true;
  *out_graph = stream->captured->object.handle;
  stream->captured = NULL;
  return TL_OK;
}

typedef struct end_op {
  emu_op op;
  emu_capture *capture;
} end_op;

static void end_launch(emu_op *op) { release(((end_op *)op)->capture); }

// Takes over a reference, which lasts until the calls' work has finished.
static CUresult launch(emu_capture *capture, CUstream handle) {
  tl_emu_call_name = "cuGraphLaunch";
  emu_stream *stream = NULL;
  CUresult result = tl_emu_stream_for_work(handle, &stream);
  for (tl_dlist *link = capture->calls.next; link != &capture->calls && result == CUDA_SUCCESS;
       link = link->next) {
    emu_captured_call *call = TL_CONTAINER(link, emu_captured_call, link);
    result = call->repeat(call, handle);
  }
  result = result == CUDA_SUCCESS ? tl_emu_stream_for_work(handle, &stream) : result;
  end_op *op = result == CUDA_SUCCESS ? tl_emu_op_create(stream, sizeof *op) : NULL;
  if (!op) {
    release(capture);
    return result == CUDA_SUCCESS ? CUDA_ERROR_OUT_OF_MEMORY : result;
  }
  op->op.end = end_launch;
  op->capture = capture;
  (void)tl_emu_timestamp_join(&capture->launches, &stream->issued);
  tl_emu_enqueue(stream, &op->op);
  return CUDA_SUCCESS;
}

tl_status tl_emulator_launch_graph(tl_emulator_graph *graph, void *native_stream) {
  EMU_CONTROL();
  emu_stream *stream = NULL;
  TL_TRY(tl_emu_find_stream(native_stream, &stream));
  emu_capture *capture = tl_emu_handle_find(graph, EMU_CAPTURE);
  if (!capture || !capture->ended) {
    return TL_FAIL(TL_INVALID_ARGUMENT, "%p is not a live graph of the emulator", (void *)graph);
  }
  if (!tl_emu_push_device(capture->object.device)) {
    return TL_FAIL(TL_INVALID_STATE, "this thread's stack of contexts is full");
  }
  capture->refs++;
  const CUresult result = launch(capture, native_stream);
  tl_emu_pop_device();
  return result == CUDA_SUCCESS
             ? TL_OK
             : TL_FAIL(result == CUDA_ERROR_ILLEGAL_ADDRESS ? TL_DEVICE_LOST : TL_DRIVER_ERROR,
                       "the graph's launch gave CUresult %d; see the findings", (int)result);
}

void tl_emulator_release_graph(tl_emulator_graph *graph) {
  EMU_LOCKED();
  emu_capture *capture = tl_emu_handle_find(graph, EMU_CAPTURE);
  if (capture && capture->ended) {
    destroy(capture);
  }
}
