package pb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/godnn/godnn/tensor"
)

// Tensor is a decoded TensorProto.
type Tensor struct {
	Name string
	*tensorData
}

// tensorData is shared by the copies of a tensor that inlining makes.
type tensorData struct {
	Value *tensor.Tensor // read-only, and not always aligned; nil if the elements are not numbers
	Code  int            // the element type, as a TensorProto.DataType

	dims     []int
	external map[string]string
}

// dtypes is indexed by TensorProto.DataType.
var dtypes = []tensor.DType{
	1: tensor.F32, tensor.U8, tensor.S8, tensor.U16, tensor.S16, tensor.S32, tensor.S64,
	9: tensor.Bool, tensor.F16, tensor.F64, tensor.U32, tensor.U64,
	16: tensor.BF16, tensor.F8E4M3, tensor.F8E4M3FNUZ, tensor.F8E5M2, tensor.F8E5M2FNUZ,
	tensor.U4, tensor.S4, tensor.F4E2M1, tensor.F8E8M0, tensor.U2, tensor.S2,
}

// DType returns the type that a TensorProto.DataType stands for, if it is a real number or a bool.
func DType(code int) (tensor.DType, bool) {
	if code < 0 || code >= len(dtypes) {
		return 0, false
	}
	return dtypes[code], dtypes[code] != 0
}

// TypeCode returns the TensorProto.DataType of t.
func TypeCode(t tensor.DType) int { return slices.Index(dtypes, t) }

// TypeName names a TensorProto.DataType.
func TypeName(code int) string {
	if t, ok := DType(code); ok {
		return t.String()
	}
	switch code {
	case 8:
		return "string"
	case 14, 15:
		return "complex"
	default:
		return "type " + strconv.Itoa(code)
	}
}

// The fields of TensorProto that hold elements.
const (
	floatData  = 4
	int32Data  = 5
	int64Data  = 7
	rawData    = 9
	doubleData = 10
	uint64Data = 11
)

func (d *decoder) tensor(message []byte) *Tensor {
	if len(d.tensors) == MaxNodes {
		d.failf("more than %d tensors", MaxNodes)
	}
	t := &Tensor{tensorData: &tensorData{}}
	var location map[string]string
	isExternal := false
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			t.dims = d.appendInts(t.dims, f)
		case 2:
			t.Code = int(f.bits)
		case 8:
			t.Name = string(f.bytes)
		case 13:
			if location == nil {
				location = map[string]string{}
			}
			key, value := d.entry(f.bytes)
			location[key] = value
		case 14:
			isExternal = f.bits == 1
		}
	}
	dtype, numeric := DType(t.Code)
	switch {
	case t.Code == 0:
		d.failf("tensor %q has no element type", t.Name)
	case !numeric:
	case isExternal && location == nil:
		d.failf("tensor %q has external data, but does not say where", t.Name)
	case isExternal:
		t.external = location
	default:
		d.fail(t.setData(d.elements(message, dtype)))
	}
	d.tensors = append(d.tensors, t)
	return t
}

// elements returns a tensor's data in little-endian order, without a copy if the file holds it so.
func (d *decoder) elements(message []byte, dtype tensor.DType) []byte {
	var data []byte
	width := dtype.Bytes(1) // each int32 of a type narrower than a byte holds one packed byte
	for f := range d.fields(message) {
		wire := protowire.VarintType
		switch f.number {
		case rawData:
			return slices.Clip(f.bytes)
		case floatData:
			wire = protowire.Fixed32Type
		case doubleData:
			wire = protowire.Fixed64Type
		case int32Data, int64Data, uint64Data:
		default:
			continue
		}
		if data == nil && wire != protowire.VarintType && f.wire == protowire.BytesType {
			data = slices.Clip(f.bytes)
			continue
		}
		var cell [8]byte
		for bits := range d.scalars(f, wire) {
			binary.LittleEndian.PutUint64(cell[:], bits)
			data = append(data, cell[:width]...)
		}
	}
	return data
}

func (t *Tensor) setData(data []byte) error {
	dtype, _ := DType(t.Code)
	if dtype == tensor.Bool && slices.ContainsFunc(data, func(b byte) bool { return b > 1 }) {
		data = slices.Clone(data)
		for i := range data {
			data[i] = min(data[i], 1)
		}
	}
	var err error
	if t.Value, err = tensor.FromBytes(dtype, data, t.dims...); err != nil {
		return fmt.Errorf("tensor %q: %w", t.Name, err)
	}
	return nil
}

// maxSparseBytes bounds the memory of a model's sparse tensors, which are held dense.
const maxSparseBytes = 1 << 28

func (d *decoder) sparseTensor(message []byte) *Tensor {
	var values, indices *Tensor
	var dims []int
	for f := range d.fields(message) {
		switch f.number {
		case 1:
			values = d.tensor(f.bytes)
		case 2:
			indices = d.tensor(f.bytes)
		case 3:
			dims = d.appendInts(dims, f)
		}
	}
	if values == nil || indices == nil || values.Value == nil || indices.Value == nil {
		d.failf("a sparse tensor needs numeric values and indices, inside the model's file")
		return &Tensor{tensorData: &tensorData{}}
	}
	desc := tensor.Dense(values.Value.DType(), dims...)
	if d.sparseBytes += desc.Size(); d.sparseBytes > maxSparseBytes {
		d.failf("the sparse tensors expand to more than %d bytes", maxSparseBytes)
		return values
	}
	var err error
	if values.Value, err = densify(values.Value, indices.Value, dims); err != nil {
		d.failf("sparse tensor %q: %w", values.Name, err)
	}
	return values
}

// densify scatters values to their indices, which are either offsets or rows of coordinates.
func densify(values, indices *tensor.Tensor, dims []int) (*tensor.Tensor, error) {
	dense, err := tensor.New(values.DType(), dims...)
	if err != nil {
		return nil, err
	}
	if indices.Len() == values.Len() {
		dims = []int{dense.Len()}
	}
	coordinates, err := tensor.Slice[int64](indices)
	if err != nil || len(coordinates) != values.Len()*len(dims) || values.DType().Bits() < 8 {
		return nil, errors.New("its indices do not match its values")
	}
	width := values.DType().Bytes(1)
	for i := range values.Len() {
		offset := 0
		for axis, n := range dims {
			at := int(coordinates[i*len(dims)+axis])
			if at < 0 || at >= n {
				return nil, fmt.Errorf("index %d is out of range", at)
			}
			offset = offset*n + at
		}
		copy(dense.Bytes()[offset*width:][:width], values.Bytes()[i*width:])
	}
	return dense, nil
}
