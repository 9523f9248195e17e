// What the C headers declare. `sys` turns these lists into Rust, and the tests turn them into checks of the headers.

constants! {
    DLPACK_MAJOR_VERSION: u32 = 1;
    DLPACK_FLAG_BITMASK_READ_ONLY: u64 = 1;
    DLPACK_FLAG_BITMASK_IS_COPIED: u64 = 2;
    DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED: u64 = 4;

    DLF_ERROR_INVALID_ARGUMENT: i32 = 1;
    DLF_ERROR_UNSUPPORTED: i32 = 2;
    DLF_ERROR_UNAVAILABLE: i32 = 3;
    DLF_ERROR_OUT_OF_MEMORY: i32 = 4;
    DLF_ERROR_DEVICE: i32 = 5;
    DLF_ERROR_DEVICE_LOST: i32 = 6;
    DLF_ERROR_INTERNAL: i32 = 7;
    DLF_ERROR_TIMEOUT: i32 = 8;
    DLF_ERROR_DISCONNECTED: i32 = 9;

    DLF_SATURATE: u32 = 1;
    DLF_ROUND: u32 = 2;
    DLF_SOURCE_STREAM: u32 = 4;
    DLF_BACKGROUND: u32 = 8;
    DLF_SCALE_UP: u32 = 16;
    DLF_ONE_THREAD: u32 = 32;
    DLF_NON_TEMPORAL: u32 = 64;
    DLF_STREAM_NONE: *mut c_void = std::ptr::without_provenance_mut(usize::MAX);
    DLF_STREAM_ANY: *mut c_void = std::ptr::without_provenance_mut(usize::MAX - 1);

    DLF_COLOR_BT601: u32 = 1;
    DLF_COLOR_BT709: u32 = 2;
    DLF_COLOR_BT2020: u32 = 3;
    DLF_RANGE_LIMITED: u32 = 0;
    DLF_RANGE_FULL: u32 = 1;
    DLF_CHROMA_BILINEAR: u32 = 0;
    DLF_CHROMA_NEAREST: u32 = 1;
    DLF_SITING_LEFT: u32 = 0;
    DLF_SITING_CENTER: u32 = 1;
    DLF_SITING_TOP_LEFT: u32 = 2;

    DLF_CUDA_PARTITION_NONE: i32 = 0;
    DLF_CUDA_PARTITION_GREEN: i32 = 1;
    DLF_CUDA_PARTITION_EXEC_AFFINITY: i32 = 2;

    DLF_PLUGIN_THREAD_SAFE: u32 = 1;
    DLF_PLUGIN_POINTERS: u32 = 2;
    DLF_PLUGIN_HOST_MEMORY: u32 = 4;
    DLF_PLUGIN_CALLING_THREAD: u32 = 8;
    DLF_PLUGIN_JOB_INDEXED: u32 = 1;
}

handles! {
    dlf_context dlf_event dlf_plan dlf_error dlf_cuda_stream dlf_cuda_array dlf_plugin_device dlf_plugin_event
    dlf_ucx_listener dlf_ucx_connection dlf_ucx_batch
}

fixed_structs! {
    DLPackVersion { major: u32, minor: u32 }
    DLDevice { device_type: i32, device_id: i32 }
    DLDataType { code: u8, bits: u8, lanes: u16 }
    DLTensor {
        data: *mut c_void, device: DLDevice, ndim: i32, dtype: DLDataType, shape: *mut i64, strides: *mut i64,
        byte_offset: u64
    }
    DLManagedTensor {
        dl_tensor: DLTensor, manager_ctx: *mut c_void, deleter: Option<unsafe extern "C" fn(*mut DLManagedTensor)>
    }
    dlf_tensor {
        version: DLPackVersion, manager_ctx: *mut c_void, deleter: Option<unsafe extern "C" fn(*mut dlf_tensor)>,
        flags: u64, dl_tensor: DLTensor
    }
    dlf_plugin_axis { extent: i64, dst_stride: i64, src_stride: i64 }
}

growing_structs! {
    dlf_context_info {
        struct_size: u32, reserved: u32, device: DLDevice, description: *const c_char, native: *mut c_void,
        stream: *mut c_void
    }
    dlf_options {
        struct_size: u32, flags: u32, dtype: DLDataType, axis_count: i32, axes: *const i32, run_on: *mut dlf_context,
        stream: *mut c_void, source_stream: *mut c_void, scale: *const dlf_tensor, bias: *const dlf_tensor,
        dst_index: *const dlf_tensor, src_index: *const dlf_tensor, axis: i32, block_count: i32, block: *const i64,
        scale_out: *const dlf_tensor, tensor_scale: *const dlf_tensor, tensor_scale_out: *const dlf_tensor,
        pairs: *const *const dlf_options, color: *const dlf_color
    }
    dlf_color { struct_size: u32, matrix: u32, range: u32, chroma: u32, siting: u32, bits: u32 }
    dlf_cuda_format_info {
        struct_size: u32, cu_flags: u32, name: *const c_char, dtype: DLDataType, values: u32, channels: u32,
        block_edge: u32, planes: u32, normalized: u32
    }
    dlf_cuda_array_desc {
        struct_size: u32, format: u32, width: u64, height: u64, depth: u64, channels: u32, cu_flags: u32, levels: u32,
        reserved: u32
    }
    dlf_cuda_texture_desc { struct_size: u32, cu_flags: u32, filter_mode: u32, address_modes: [u32; 3] }
    dlf_plugin_host {
        struct_size: u32, version: u32,
        error_create: Option<unsafe extern "C" fn(i32, i32, *const c_char) -> *mut dlf_error>,
        error_release: Option<unsafe extern "C" fn(*mut dlf_error)>
    }
    dlf_plugin_device_info {
        struct_size: u32, index: i32, description: *const c_char, native: *mut c_void, stream: *mut c_void
    }
    dlf_plugin_job {
        struct_size: u32, flags: u32, element_bytes: u32, axis_count: u32, axes: *const dlf_plugin_axis,
        dst: *mut c_void, dst_offset: u64, src: *mut c_void, src_offset: u64, dst_index: *const i64,
        src_index: *const i64
    }
    dlf_plugin {
        struct_size: u32, flags: u32, device_type: i32, reserved: u32, name: *const c_char, next: *const dlf_plugin,
        count_devices: Option<unsafe extern "C" fn(*mut i32) -> *mut dlf_error>,
        open: Option<unsafe extern "C" fn(
            i32, *mut *mut dlf_plugin_device, *mut dlf_plugin_device_info) -> *mut dlf_error>,
        close: Option<unsafe extern "C" fn(*mut dlf_plugin_device)>,
        allocate: Option<unsafe extern "C" fn(*mut dlf_plugin_device, u64, *mut *mut c_void) -> *mut dlf_error>,
        free: Option<unsafe extern "C" fn(*mut dlf_plugin_device, *mut c_void)>,
        read: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut c_void, u64, u64, *mut c_void) -> *mut dlf_error>,
        write: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut c_void, u64, u64, *const c_void) -> *mut dlf_error>,
        adopt: Option<unsafe extern "C" fn(
            *mut c_void, *mut *mut dlf_plugin_device, *mut dlf_plugin_device_info) -> *mut dlf_error>,
        check: Option<unsafe extern "C" fn(*mut dlf_plugin_device, *mut c_void, u64, u64) -> *mut dlf_error>,
        map: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut c_void, u64, u64, i32, *mut *mut c_void) -> *mut dlf_error>,
        unmap: Option<unsafe extern "C" fn(*mut dlf_plugin_device, *mut c_void, *mut c_void) -> *mut dlf_error>,
        read_rows: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut c_void, u64, u64, u64, u64, *mut c_void) -> *mut dlf_error>,
        write_rows: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut c_void, u64, u64, u64, u64, *const c_void) -> *mut dlf_error>,
        copy: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut c_void, *mut c_void, u64, *mut c_void, u64, u64) -> *mut dlf_error>,
        synchronize: Option<unsafe extern "C" fn(*mut dlf_plugin_device, *mut c_void) -> *mut dlf_error>,
        record: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut c_void, *mut *mut dlf_plugin_event) -> *mut dlf_error>,
        wait: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut dlf_plugin_event, i32, *mut i32) -> *mut dlf_error>,
        order: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut dlf_plugin_event, *mut c_void) -> *mut dlf_error>,
        release_event: Option<unsafe extern "C" fn(*mut dlf_plugin_device, *mut dlf_plugin_event)>,
        accepts_job: Option<unsafe extern "C" fn(*mut dlf_plugin_device, *const dlf_plugin_job) -> i32>,
        run_job: Option<unsafe extern "C" fn(
            *mut dlf_plugin_device, *mut c_void, *const dlf_plugin_job) -> *mut dlf_error>
    }
    dlf_plugin_info {
        struct_size: u32, device_type: i32, path: *const c_char, name: *const c_char, skipped: *const c_char,
        table: *const dlf_plugin
    }
    dlf_vulkan_device {
        struct_size: u32, queue_family: u32, instance: *mut c_void, physical_device: *mut c_void, device: *mut c_void,
        queue: *mut c_void, lock_queue: Option<unsafe extern "C" fn(*mut c_void)>,
        unlock_queue: Option<unsafe extern "C" fn(*mut c_void)>, user: *mut c_void,
        is_storage_buffer: Option<unsafe extern "C" fn(*mut c_void, *mut c_void) -> i32>
    }
    dlf_ucx_limits { struct_size: u32, reserved: u32, max_bytes: u64, silence_ns: i64 }
}

functions! {
    /// The functions of `libdlferry.so.0`.
    Library {
        dlf_version() -> u32;

        dlf_error_code(error: *const dlf_error) -> i32;
        dlf_error_native_code(error: *const dlf_error) -> i32;
        dlf_error_message(error: *const dlf_error) -> *const c_char;
        dlf_error_release(error: *mut dlf_error);
        dlf_error_create(code: i32, native_code: i32, message: *const c_char) -> *mut dlf_error;

        dlf_context_open(name: *const c_char, context: *mut *mut dlf_context) -> *mut dlf_error;
        dlf_context_adopt(name: *const c_char, native: *mut c_void, context: *mut *mut dlf_context) -> *mut dlf_error;
        dlf_context_get_info(context: *mut dlf_context, info: *mut dlf_context_info) -> *mut dlf_error;
        dlf_context_trim(context: *mut dlf_context) -> *mut dlf_error;
        dlf_context_retain(context: *mut dlf_context);
        dlf_context_release(context: *mut dlf_context);

        dlf_tensor_alloc(
            context: *mut dlf_context, dtype: *const DLDataType, ndim: i32, shape: *const i64,
            tensor: *mut *mut dlf_tensor) -> *mut dlf_error;
        dlf_tensor_alloc_on_stream(
            context: *mut dlf_context, dtype: *const DLDataType, ndim: i32, shape: *const i64, stream: *mut c_void,
            tensor: *mut *mut dlf_tensor) -> *mut dlf_error;
        dlf_tensor_wrap(
            view: *const DLTensor, dlpack_flags: u64, release: Option<unsafe extern "C" fn(*mut c_void)>,
            user: *mut c_void, tensor: *mut *mut dlf_tensor) -> *mut dlf_error;
        dlf_tensor_from_legacy(legacy: *mut DLManagedTensor, tensor: *mut *mut dlf_tensor) -> *mut dlf_error;
        dlf_tensor_to_legacy(tensor: *mut dlf_tensor, legacy: *mut *mut DLManagedTensor) -> *mut dlf_error;
        dlf_tensor_record_stream(tensor: *mut dlf_tensor, stream: *mut c_void) -> *mut dlf_error;
        dlf_tensor_release(tensor: *mut dlf_tensor);

        dlf_copy(
            dst: *const dlf_tensor, src: *const dlf_tensor, options: *const dlf_options,
            done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_copy_batch(
            count: usize, dst: *const *const dlf_tensor, src: *const *const dlf_tensor, options: *const dlf_options,
            done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_copy_indexed(
            dst: *const dlf_tensor, dst_index: *const dlf_tensor, src: *const dlf_tensor, src_index: *const dlf_tensor,
            options: *const dlf_options, done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_clone(
            result: *mut *mut dlf_tensor, src: *const dlf_tensor, to: *mut dlf_context, options: *const dlf_options,
            done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_move(tensor: *mut *mut dlf_tensor, to: *mut dlf_context, options: *const dlf_options) -> *mut dlf_error;
        dlf_move_legacy(
            tensor: *mut *mut DLManagedTensor, to: *mut dlf_context, options: *const dlf_options) -> *mut dlf_error;
        dlf_explain(
            dst: *const dlf_tensor, src: *const dlf_tensor, options: *const dlf_options, text: *mut c_char,
            capacity: usize) -> *mut dlf_error;
        dlf_copy_await(dst: *const dlf_tensor, src: *const dlf_tensor, options: *const dlf_options) -> *mut dlf_error;

        dlf_plan_copy(
            dst: *const dlf_tensor, src: *const dlf_tensor, options: *const dlf_options,
            plan: *mut *mut dlf_plan) -> *mut dlf_error;
        dlf_plan_copy_batch(
            count: usize, dst: *const *const dlf_tensor, src: *const *const dlf_tensor, options: *const dlf_options,
            plan: *mut *mut dlf_plan) -> *mut dlf_error;
        dlf_plan_copy_indexed(
            dst: *const dlf_tensor, dst_index: *const dlf_tensor, src: *const dlf_tensor, src_index: *const dlf_tensor,
            options: *const dlf_options, plan: *mut *mut dlf_plan) -> *mut dlf_error;
        dlf_plan_run(plan: *const dlf_plan, options: *const dlf_options, done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_plan_explain(plan: *const dlf_plan, text: *mut c_char, capacity: usize) -> *mut dlf_error;
        dlf_plan_release(plan: *mut dlf_plan);

        dlf_event_wait(event: *mut dlf_event, timeout_ns: i64, finished: *mut i32) -> *mut dlf_error;
        dlf_event_order(event: *mut dlf_event, stream: *mut c_void) -> *mut dlf_error;
        dlf_event_release(event: *mut dlf_event);

        dlf_device_type_parse(name: *const c_char, device_type: *mut i32) -> *mut dlf_error;
        dlf_device_type_name(device_type: i32) -> *const c_char;
        dlf_dtype_parse(name: *const c_char, dtype: *mut DLDataType) -> *mut dlf_error;
        dlf_dtype_name(dtype: *const DLDataType, text: *mut c_char, capacity: usize) -> *mut dlf_error;
        dlf_dtype_from_cudnn(cudnn_type: i32, dtype: *mut DLDataType) -> *mut dlf_error;
        dlf_dtype_to_cudnn(dtype: *const DLDataType, cudnn_type: *mut i32) -> *mut dlf_error;

        dlf_cuda_context_create(ordinal: i32, cu_ctx_flags: u32, context: *mut *mut dlf_context) -> *mut dlf_error;
        dlf_cuda_partition(
            ordinal: i32, mechanism: i32, count: usize, sm_counts: *const u32,
            contexts: *mut *mut dlf_context) -> *mut dlf_error;
        dlf_cuda_context_get_sms(context: *mut dlf_context, sm_count: *mut u32, mechanism: *mut i32) -> *mut dlf_error;

        dlf_cuda_stream_create(context: *mut dlf_context, stream: *mut *mut dlf_cuda_stream) -> *mut dlf_error;
        dlf_cuda_stream_get_native(stream: *mut dlf_cuda_stream) -> *mut c_void;
        dlf_cuda_stream_wait(stream: *mut dlf_cuda_stream) -> *mut dlf_error;
        dlf_cuda_stream_release(stream: *mut dlf_cuda_stream);

        dlf_cuda_format_at(index: usize) -> u32;
        dlf_cuda_format_get_info(format: u32, info: *mut dlf_cuda_format_info) -> *mut dlf_error;
        dlf_cuda_format_for(
            dtype: *const DLDataType, channels: u32, normalized: i32, format: *mut u32) -> *mut dlf_error;

        dlf_cuda_array_create(
            context: *mut dlf_context, desc: *const dlf_cuda_array_desc,
            array: *mut *mut dlf_cuda_array) -> *mut dlf_error;
        dlf_cuda_array_adopt(
            context: *mut dlf_context, cu_array: *mut c_void, array: *mut *mut dlf_cuda_array) -> *mut dlf_error;
        dlf_cuda_array_part(
            array: *mut dlf_cuda_array, level: u32, plane: u32, part: *mut *mut dlf_cuda_array) -> *mut dlf_error;
        dlf_cuda_array_get_desc(
            array: *mut dlf_cuda_array, desc: *mut dlf_cuda_array_desc, native: *mut *mut c_void) -> *mut dlf_error;
        dlf_cuda_array_write(
            dst: *mut dlf_cuda_array, origin: *const u64, src: *const dlf_tensor, options: *const dlf_options,
            done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_cuda_array_read(
            dst: *const dlf_tensor, src: *mut dlf_cuda_array, origin: *const u64, options: *const dlf_options,
            done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_cuda_array_get_texture(
            array: *mut dlf_cuda_array, desc: *const dlf_cuda_texture_desc, texture: *mut u64) -> *mut dlf_error;
        dlf_cuda_array_get_surface(array: *mut dlf_cuda_array, surface: *mut u64) -> *mut dlf_error;
        dlf_cuda_array_release(array: *mut dlf_cuda_array);

        dlf_yuv_to_rgb(
            dst: *const dlf_tensor, y: *const dlf_tensor, u: *const dlf_tensor, v: *const dlf_tensor,
            options: *const dlf_options, done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_rgb_to_yuv(
            y: *const dlf_tensor, u: *const dlf_tensor, v: *const dlf_tensor, src: *const dlf_tensor,
            options: *const dlf_options, done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_compress(
            blocks: *const dlf_tensor, texels: *const dlf_tensor, format: u32, options: *const dlf_options,
            done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_decompress(
            texels: *const dlf_tensor, blocks: *const dlf_tensor, format: u32, options: *const dlf_options,
            done: *mut *mut dlf_event) -> *mut dlf_error;

        dlf_plugin_load(path: *const c_char, index: *mut usize) -> *mut dlf_error;
        dlf_plugin_count(count: *mut usize) -> *mut dlf_error;
        dlf_plugin_get_info(index: usize, info: *mut dlf_plugin_info) -> *mut dlf_error;
    }
}

functions! {
    /// The functions of `libdlferry-ucx.so.0`.
    UcxLibrary {
        dlf_ucx_listen(
            host: *const c_char, port: i32, token: *const c_char, limits: *const dlf_ucx_limits,
            listener: *mut *mut dlf_ucx_listener) -> *mut dlf_error;
        dlf_ucx_listener_port(listener: *const dlf_ucx_listener) -> i32;
        dlf_ucx_accept(
            listener: *mut dlf_ucx_listener, timeout_ns: i64,
            connection: *mut *mut dlf_ucx_connection) -> *mut dlf_error;
        dlf_ucx_connect(
            host: *const c_char, port: i32, token: *const c_char, limits: *const dlf_ucx_limits, timeout_ns: i64,
            connection: *mut *mut dlf_ucx_connection) -> *mut dlf_error;

        dlf_ucx_send(
            connection: *mut dlf_ucx_connection, src: *const dlf_tensor, options: *const dlf_options,
            timeout_ns: i64) -> *mut dlf_error;
        dlf_ucx_receive(
            connection: *mut dlf_ucx_connection, result: *mut *mut dlf_tensor, to: *mut dlf_context,
            options: *const dlf_options, timeout_ns: i64) -> *mut dlf_error;
        dlf_ucx_receive_into(
            connection: *mut dlf_ucx_connection, dst: *const dlf_tensor, options: *const dlf_options,
            timeout_ns: i64) -> *mut dlf_error;

        dlf_ucx_send_batch(
            connection: *mut dlf_ucx_connection, count: usize, src: *const *const dlf_tensor,
            options: *const dlf_options, timeout_ns: i64, done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_ucx_receive_batch_into(
            connection: *mut dlf_ucx_connection, count: usize, dst: *const *const dlf_tensor,
            options: *const dlf_options, timeout_ns: i64, done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_ucx_receive_batch(
            connection: *mut dlf_ucx_connection, count: i64, result: *mut *mut dlf_ucx_batch, to: *mut dlf_context,
            options: *const dlf_options, timeout_ns: i64, done: *mut *mut dlf_event) -> *mut dlf_error;
        dlf_ucx_batch_count(batch: *const dlf_ucx_batch) -> usize;
        dlf_ucx_batch_take(batch: *mut dlf_ucx_batch, index: usize) -> *mut dlf_tensor;
        dlf_ucx_batch_release(batch: *mut dlf_ucx_batch);

        dlf_ucx_listener_close(listener: *mut dlf_ucx_listener);
        dlf_ucx_listener_release(listener: *mut dlf_ucx_listener);
        dlf_ucx_connection_close(connection: *mut dlf_ucx_connection);
        dlf_ucx_connection_release(connection: *mut dlf_ucx_connection);
    }
}
