/* The SIMD kernels, which each instruction set's C file in this folder includes. Those for binned sums need
 * more operations, and are compiled in kernels/binned. */
#pragma once

#include "kernels/convert/simd.h"
#include "kernels/fedavg/simd.h"
#include "kernels/masked_sum/simd.h"
#include "kernels/mean/simd.h"
#include "kernels/noise/simd.h"
#include "kernels/norm/simd.h"
#include "kernels/order/simd.h"
#include "kernels/peak/simd.h"
#include "kernels/quantize/simd.h"
#include "kernels/rescale/simd.h"
#include "kernels/step/simd.h"
