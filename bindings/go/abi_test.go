package dlferry

import (
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var structsByName = map[string]any{
	"DLTensor": dlTensor{}, "DLDevice": Device{}, "dlf_tensor": dlfTensor{}, "dlf_context_info": dlfContextInfo{},
	"dlf_options": dlfOptions{}, "dlf_plugin_info": dlfPluginInfo{}, "dlf_cuda_format_info": dlfCudaFormatInfo{},
	"dlf_cuda_array_desc": dlfCudaArrayDesc{}, "dlf_cuda_texture_desc": dlfCudaTextureDesc{},
	"dlf_ucx_limits": dlfUcxLimits{}, "dlf_color": dlfColor{},
}

// listed gives the arguments of each line in the ABI's lists that starts with one of the macros.
func listed(macros string) (lines [][]string) {
	pattern := regexp.MustCompile(`(?m)^(?:` + macros + `)\((.*)\);$`)
	for _, file := range []string{"../../abi/layout.c", "../../ucx/tests/layout.c"} {
		for _, match := range pattern.FindAllStringSubmatch(string(must(os.ReadFile(file))), -1) {
			lines = append(lines, strings.Split(match[1], ", "))
		}
	}
	return lines
}

func TestStructsHaveTheListedLayout(t *testing.T) {
	plain := strings.NewReplacer("device_type", "type", "devicetype", "type", "device_id", "id", "_", "")
	places, sizes := map[string]string{}, map[string]bool{}
	for _, line := range listed("FIELD") {
		places[line[0]+"."+plain.Replace(line[1])] = line[2] + "+" + line[3]
	}
	for _, line := range listed("SIZE|AT_LEAST") {
		sizes[line[0]+":"+line[1]] = true
	}
	for name, value := range structsByName {
		structure := reflect.TypeOf(value)
		if !sizes[name+":"+strconv.Itoa(int(structure.Size()))] {
			t.Errorf("%s has never had %d bytes", name, structure.Size())
		}
		for _, field := range reflect.VisibleFields(structure) {
			key := name + "." + plain.Replace(strings.ToLower(field.Name))
			place := strconv.Itoa(int(field.Offset)) + "+" + strconv.Itoa(int(field.Type.Size()))
			if field.Name != "_" && places[key] != place {
				t.Errorf("%s is at %s, but listed at %q", key, place, places[key])
			}
		}
	}
}

func TestConstantsHaveTheListedValues(t *testing.T) {
	none, anyStream := NoStream, AnyStream
	ours := map[string]int{
		"DLF_ERROR_INVALID_ARGUMENT": int(ErrInvalidArgument), "DLF_ERROR_UNSUPPORTED": int(ErrUnsupported),
		"DLF_ERROR_UNAVAILABLE": int(ErrUnavailable), "DLF_ERROR_OUT_OF_MEMORY": int(ErrOutOfMemory),
		"DLF_ERROR_DEVICE": int(ErrDevice), "DLF_ERROR_DEVICE_LOST": int(ErrDeviceLost),
		"DLF_ERROR_INTERNAL": int(ErrInternal), "DLF_ERROR_TIMEOUT": int(ErrTimeout),
		"DLF_ERROR_DISCONNECTED": int(ErrDisconnected), "DLF_SATURATE": dlfSaturate, "DLF_ROUND": dlfRound,
		"DLF_SOURCE_STREAM": dlfSourceStream, "DLF_STREAM_NONE": int(none), "DLF_CUDA_PARTITION_NONE": int(WholeDevice),
		"DLF_CUDA_PARTITION_GREEN": int(Green), "DLF_CUDA_PARTITION_EXEC_AFFINITY": int(ExecAffinity),
		"DLF_STREAM_ANY": int(anyStream), "DLF_BACKGROUND": dlfBackground, "DLF_SCALE_UP": dlfScaleUp,
		"DLF_COLOR_BT601": int(BT601), "DLF_COLOR_BT709": int(BT709), "DLF_COLOR_BT2020": int(BT2020),
		"DLF_RANGE_LIMITED": int(LimitedRange), "DLF_RANGE_FULL": int(FullRange),
		"DLF_CHROMA_BILINEAR": int(Bilinear), "DLF_CHROMA_NEAREST": int(Nearest), "DLF_SITING_LEFT": int(SitingLeft),
		"DLF_SITING_CENTER": int(SitingCenter), "DLF_SITING_TOP_LEFT": int(SitingTopLeft),
	}
	for _, line := range listed("VALUE") {
		// Only plugins and libraries in C need these.
		isForC := strings.HasPrefix(line[0], "DLF_PLUGIN_") || line[0] == "DLF_ONE_THREAD" || line[0] == "DLF_NON_TEMPORAL"
		if value, has := ours[line[0]]; !isForC && (!has || strconv.Itoa(value) != line[1]) {
			t.Errorf("%s should be %s", line[0], line[1])
		}
		delete(ours, line[0])
	}
	equal(t, len(ours), 0)
}

func TestTypesAndDevicesHaveTheLibrarysNames(t *testing.T) {
	type celsius float32
	for _, pair := range []struct {
		name  string
		dtype DType
	}{
		{"int8", DTypeOf[int8]()}, {"int16", DTypeOf[int16]()}, {"int32", DTypeOf[int32]()}, {"int64", DTypeOf[int64]()},
		{"uint8", DTypeOf[byte]()}, {"uint16", DTypeOf[uint16]()}, {"uint32", DTypeOf[uint32]()},
		{"uint64", DTypeOf[uint64]()}, {"int64", DTypeOf[int]()}, {"uint64", DTypeOf[uint]()}, {"bool", DTypeOf[bool]()},
		{"float32", DTypeOf[celsius]()}, {"float64", DTypeOf[float64]()}, {"complex64", DTypeOf[complex64]()},
		{"complex128", DTypeOf[complex128]()}, {"float16", Float16}, {"bfloat16", BFloat16},
	} {
		equal(t, must(ParseDType(pair.name)), pair.dtype)
		equal(t, pair.dtype.String(), pair.name)
	}
	for name, deviceType := range map[string]DeviceType{"cpu": CPU, "cuda": CUDA, "cuda_host": CUDAHost, "cuda_managed": CUDAManaged} {
		equal(t, must(ParseDeviceType(name)), deviceType)
		equal(t, deviceType.String(), name)
	}
	vector := must(DTypeFromCUDNN(5))
	equal(t, [2]int{vector.Bits(), vector.Lanes()}, [2]int{8, 4})
	equal(t, must(BFloat16.CUDNN()), 9)
	equal(t, DType(0).String()+DeviceType(99).String(), "DType(0x0)DeviceType(99)")
}
