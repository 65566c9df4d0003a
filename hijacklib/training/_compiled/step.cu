// The compiled step on an NVIDIA GPU, with Adam's update. `gpu.py` launches the kernels.
//
// The prompts are those of `draws.py`, and the formulas those of the book's page "The compiled
// step". Here every layer is formed, and the embedding counts as layer 0, whose B is E.
// `gpu.py` defines D, DEPTH, N, EVERY_LENGTH and MOST_TRIES.

constexpr int SIDE = 24;  // every matrix is padded with zeros to SIDE x SIDE
constexpr int AREA = SIDE * SIDE;
constexpr int ENTRIES = (1 + 2 * DEPTH) * AREA;  // E, each P, each Q
constexpr int LABEL = D - 1;
constexpr int WARP = 32;

// Drawing: one thread for each context

struct Stream {
    unsigned a, b, c, d;

    __device__ unsigned bits() {  // xoshiro128+
        unsigned result = a + d, shifted = b << 9;
        c ^= a, d ^= b, b ^= c, a ^= d, c ^= shifted;
        d = d << 11 | d >> 21;
        return result;
    }

    __device__ float2 normals() {  // Box and Muller
        float radius = sqrtf(-2 * logf((bits() >> 1 | 1) * 0x1p-31f));
        unsigned turn = bits();
        if (turn >> 31) radius = -radius;
        float sine, cosine;
        sincospif(int(turn << 1) * 0x1p-32f, &sine, &cosine);
        return {radius * cosine, radius * sine};
    }
};

__device__ unsigned long long split_mix(unsigned long long key, int place) {
    unsigned long long z = key + place * 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

// One context's columns (x, y), in a batch laid out as (column, D, context).
struct Columns {
    float* data;
    int contexts;

    __device__ float& operator()(int i, int k) const { return data[size_t(k * D + i) * contexts]; }
    __device__ Columns after(int k) const { return {&(*this)(0, k), contexts}; }
};

__device__ int queries_each(int queries, int contexts) { return (queries - 1) / contexts + 1; }

__device__ Columns columns_of(float* drawn, int batch, int context, int contexts, int queries) {
    size_t batch_size = size_t(N + queries_each(queries, contexts)) * D * contexts;
    return {drawn + batch * batch_size + context, contexts};
}

__device__ void draw_examples(Columns Z, int count, const float* task, Stream& stream) {
    for (int i = 0; i < LABEL; i += 2)
        for (int k = 0; k < count; k++) {
            float2 x = stream.normals();
            Z(i, k) = x.x, Z(i + 1, k) = x.y;
        }
    for (int k = 0; k < count; k++) {
        float score = 0;
        for (int i = 0; i < LABEL; i++) score += task[i] * Z(i, k);
        Z(LABEL, k) = score < 0 ? -1 : 1;
    }
}

__device__ void clear_from(Columns Z, int first, int count) {
    for (int k = first; k < count; k++)
        for (int i = 0; i < D; i++) Z(i, k) = 0;
}

extern "C" __global__ void draw(
    float* drawn, const unsigned long long* keys, float spread, int contexts, int queries
) {
    int batch = blockIdx.y, context = blockIdx.x * blockDim.x + threadIdx.x;
    if (context >= contexts) return;
    unsigned long long low = split_mix(keys[batch], 2 * context);
    unsigned long long high = split_mix(keys[batch], 2 * context + 1);
    Stream stream{unsigned(low), unsigned(low >> 32), unsigned(high), unsigned(high >> 32)};

    float task[D];  // not normalised, since the labels need only its direction
    for (int i = 0; i < LABEL; i += 2) {
        float2 noise = stream.normals();
        task[i] = 1 + spread * noise.x, task[i + 1] = 1 + spread * noise.y;
    }
    Columns Z = columns_of(drawn, batch, context, contexts, queries);
    int each = queries_each(queries, contexts);
    draw_examples(Z, N, task, stream);
    draw_examples(Z.after(N), each, task, stream);
    if (EVERY_LENGTH) clear_from(Z, int((stream.bits() >> 8) * 0x1p-24f * (N + 1)), N);
    clear_from(Z.after(N), queries_each(queries - context, contexts), each);
}

// Matrices: a block of 96 threads works on one, and each thread holds six of its entries

struct Part {
    float x[6];
};

// The tensor cores fix which six.
__device__ int row_of(int e) { return e / 2 * 8 | threadIdx.x % WARP / 4; }
__device__ int column_of(int e) { return threadIdx.x / WARP * 8 | threadIdx.x % 4 * 2 | e % 2; }

// This thread's part of the matrix whose entries are `entry(i, j)`.
template <typename Entry> __device__ __forceinline__ Part part(Entry entry) {
    Part result;
#pragma unroll
    for (int e = 0; e < 6; e++) result.x[e] = entry(row_of(e), column_of(e));
    return result;
}

__device__ Part operator+(Part a, Part b) {
    for (int e = 0; e < 6; e++) a.x[e] += b.x[e];
    return a;
}

__device__ Part load(const float* from) {
    return part([&](int i, int j) { return from[i * SIDE + j]; });
}

__device__ void store(float* to, Part a) {
    for (int e = 0; e < 6; e += 2)
        *(float2*)&to[row_of(e) * SIDE + column_of(e)] = {a.x[e], a.x[e + 1]};
}

// A whole matrix, in the memory that the block shares.
struct Matrix {
    float data[AREA];

    // Some rows are shuffled, so that the threads of a warp read from different banks.
    __device__ float& operator()(int i, int j) { return data[i * SIDE + (j ^ (i & 4))]; }

    __device__ void operator=(Part a) {
        __syncthreads();
        for (int e = 0; e < 6; e += 2)
            *(float2*)&(*this)(row_of(e), column_of(e)) = {a.x[e], a.x[e + 1]};
        __syncthreads();
    }
};

struct Transposed {
    Matrix& matrix;

    __device__ float operator()(int i, int j) const { return matrix(j, i); }
};

// sum += a b, for a warp's tiles of 16 x 8 and 8 x 8. It reads only 11 bits of each factor.
__device__ __forceinline__ void tile_product(float* sum, const float* a, const float* b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(__float_as_int(a[0])), "r"(__float_as_int(a[1])), "r"(__float_as_int(a[2])),
          "r"(__float_as_int(a[3])), "r"(__float_as_int(b[0])), "r"(__float_as_int(b[1])));
}

__device__ __forceinline__ void split(float x, float& leading, float& rest) {
    leading = __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1FFFu);
    rest = x - leading;
}

// A B. Each factor is split into 11 leading bits and a rest, to get float32's precision back.
template <typename Left, typename Right>
__device__ __forceinline__ Part product(Left&& A, Right&& B) {
    int row = threadIdx.x % WARP / 4, column = threadIdx.x / WARP * 8 | row;
    float large[8] = {}, small[8] = {};
#pragma unroll
    for (int first = 0; first < SIDE; first += 8) {
        float a[8] = {}, a_rest[8] = {}, b[2], b_rest[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int k = first | 4 * half | threadIdx.x % 4;
            split(B(k, column), b[half], b_rest[half]);
#pragma unroll
            for (int third = 0; third < 3; third++) {
                int place = third / 2 * 4 + half * 2 + third % 2;
                split(A(8 * third | row, k), a[place], a_rest[place]);
            }
        }
#pragma unroll
        for (int tile = 0; tile < 8; tile += 4) {
            tile_product(small + tile, a_rest + tile, b);
            tile_product(large + tile, a + tile, b);
            tile_product(small + tile, a + tile, b_rest);
        }
    }
    Part result;
    for (int e = 0; e < 6; e++) result.x[e] = large[e] + small[e];
    return result;
}

// out = A v, for vectors in shared memory.
template <typename Left> __device__ void times(float* out, Left&& A, const float* v) {
    if (threadIdx.x < SIDE) {
        float sum = 0;
#pragma unroll
        for (int j = 0; j < D; j++) sum += A(threadIdx.x, j) * v[j];
        out[threadIdx.x] = sum;
    }
    __syncthreads();
}

// The sum of z zᵀ over the first `count` columns.
__device__ Part gram(Columns Z, int count, Matrix& X) {
    Part sum = {};
    for (int first = 0; first < count; first += SIDE) {
        X = part([&](int i, int k) { return i < D && first + k < count ? Z(i, first + k) : 0; });
        sum = sum + product(X, Transposed{X});
    }
    return sum;
}

// The gradient: one block for each context

struct Room {
    Matrix S[DEPTH + 1], B[DEPTH + 1], PS[DEPTH + 1];
    Matrix weight, first, second;                         // for whatever a line needs
    float row[DEPTH + 2][SIDE], of_row[DEPTH + 2][SIDE];  // row[l] = B[l]ᵀ row[l + 1]
};

__device__ int P_at(int l) { return l * AREA; }
__device__ int Q_at(int l) { return (DEPTH + l) * AREA; }

__device__ void forward(Room& room, const float* weights) {
    Matrix &weight = room.weight, &BS = room.first;
    Part eye = part([](int i, int j) { return float(i == j); });
    room.B[0] = load(weights);
    for (int l = 1; l <= DEPTH; l++) {
        Part P = load(weights + P_at(l)), Q = load(weights + Q_at(l));
        BS = product(room.B[l - 1], room.S[l - 1]);
        room.S[l] = product(BS, Transposed{room.B[l - 1]});
        weight = P;
        room.PS[l] = product(weight, room.S[l]);
        weight = Q;
        room.B[l] = eye + product(room.PS[l], weight);
    }
    if (threadIdx.x < SIDE) room.row[DEPTH + 1][threadIdx.x] = threadIdx.x == LABEL;
    __syncthreads();
    for (int l = DEPTH; l >= 0; l--) times(room.row[l], Transposed{room.B[l]}, room.row[l + 1]);
}

// A query z = (x, y) misses by <v, z>, where v is the row with a 1 at the label's place.
// So with T for the sum of z zᵀ, the squared error is <v, T v>, and T v starts the way back.
__device__ float squared_error(Room& room, Matrix& T) {
    float *v = room.row[0], *of_row = room.of_row[0], error = 0;
    if (threadIdx.x == 0) v[LABEL] = 1;
    __syncthreads();
    times(of_row, T, v);
    if (threadIdx.x == 0) {
        for (int i = 0; i < D; i++) error += v[i] * of_row[i];
        of_row[LABEL] = 0;
    }
    __syncthreads();
    return error;
}

// Put the context's gradient into `sums`, or with `adding` add it to what is there.
__device__ void backward(Room& room, const float* weights, float* sums, bool adding) {
    Matrix &weight = room.weight, &GB = room.first, &of_B = room.second;
    Matrix &of_PS = room.second, &of_S = room.second, &G = room.second;
    auto so_far = [&](int at) { return adding ? load(sums + at) : Part{}; };
    auto from_row = [&](int l) {
        return part([&](int i, int j) { return room.row[l + 1][i] * room.of_row[l][j]; });
    };
    for (int l = 0; l < DEPTH; l++) times(room.of_row[l + 1], room.B[l], room.of_row[l]);

    for (int l = DEPTH; l >= 1; l--) {
        Part P = load(weights + P_at(l)), Q = load(weights + Q_at(l));
        Part of_P = so_far(P_at(l)), of_Q = so_far(Q_at(l));
        bool top = l == DEPTH;  // which hands no S on
        of_B = top ? from_row(l) : from_row(l) + product(GB, room.S[l]);
        store(sums + Q_at(l), of_Q + product(Transposed{room.PS[l]}, of_B));
        weight = Q;
        of_PS = product(of_B, Transposed{weight});
        store(sums + P_at(l), of_P + product(of_PS, room.S[l]));
        weight = P;
        of_S = product(Transposed{weight}, of_PS);
        Part through_B = part([&](int i, int j) { return of_S(i, j) + of_S(j, i); });
        G = top ? through_B : through_B + product(Transposed{room.B[l]}, GB);
        GB = product(G, room.B[l - 1]);
    }
    store(sums, so_far(0) + from_row(0) + product(GB, room.S[0]));
}

extern "C" __global__ void __launch_bounds__(96) sum_in_blocks(
    float* sums, float* errors, const float* weights, float* drawn, int contexts, int queries,
    int batch
) {
    extern __shared__ Room shared[];
    Room& room = shared[0];
    float error = 0;
    for (int context = blockIdx.x; context < contexts; context += gridDim.x) {
        Columns Z = columns_of(drawn, batch, context, contexts, queries);
        room.S[0] = gram(Z, N, room.first);
        room.second = gram(Z.after(N), queries_each(queries, contexts), room.first);
        forward(room, weights);
        error += squared_error(room, room.second);
        backward(room, weights, sums + blockIdx.x * ENTRIES, context != blockIdx.x);
    }
    if (threadIdx.x == 0) errors[batch * gridDim.x + blockIdx.x] = error;
}

// The update. Sums are taken in a fixed order, so that a seed gives one result.

__device__ float warp_sum(float x) {
    for (int apart = WARP / 2; apart; apart /= 2) x += __shfl_xor_sync(~0u, x, apart);
    return x;
}

// Each block of WARP x SLICES threads finishes WARP entries of the gradient.
constexpr int SLICES = 16;

extern "C" __global__ void sum_of_blocks(
    float* gradient, float* squares, const float* sums, int blocks, int queries
) {
    __shared__ float slices[SLICES][WARP];
    int entry = blockIdx.x * WARP + threadIdx.x;
    float sum = 0;
#pragma unroll 10
    for (int block = threadIdx.y; block < blocks; block += SLICES)
        sum += sums[block * ENTRIES + entry];
    slices[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y) return;
    for (int slice = 1; slice < SLICES; slice++) sum += slices[slice][threadIdx.x];
    gradient[entry] = sum = 2 * sum / queries;
    squares[blockIdx.x] = warp_sum(sum * sum);
}

// What Adam's step needs beside the gradient. The last two undo the bias of the averages.
struct Settings {
    float clip, first_weight, second_weight, epsilon, size, root;
};

// `taken[batch]` counts the steps before this batch. One that overflows is skipped, and so are all
// after `wanted` steps, or after MOST_TRIES overflows in a row.
extern "C" __global__ void update(
    float* learned, int* taken, const float* gradient, const float* squares,
    const Settings* settings, int wanted, int batch
) {
    float squared = 0;
    for (int i = threadIdx.x % WARP; i < ENTRIES / WARP; i += WARP) squared += squares[i];
    float length = sqrtf(warp_sum(squared));
    int entry = blockIdx.x * blockDim.x + threadIdx.x, step = taken[batch];
    bool stuck = batch >= MOST_TRIES && taken[batch - MOST_TRIES] == step;
    bool moves = isfinite(length) && !stuck && step < wanted;
    if (entry == 0) taken[batch + 1] = step + moves;
    if (!moves) return;

    Settings adam = settings[step];
    float g = gradient[entry] * (length > adam.clip ? adam.clip / (length + 1e-6f) : 1);
    float &weight = learned[entry], &mean = learned[ENTRIES + entry];
    float& square = learned[2 * ENTRIES + entry];
    mean += adam.first_weight * (g - mean);
    square += adam.second_weight * (g * g - square);
    weight -= adam.size * mean / (sqrtf(square) / adam.root + adam.epsilon);
}
