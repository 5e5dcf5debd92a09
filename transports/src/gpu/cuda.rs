//! NVIDIA's driver API. `libcuda` comes with the kernel driver, so it needs no toolkit.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    os::fd::{FromRawFd, OwnedFd},
    ptr,
    sync::OnceLock,
};

use super::{DeviceMemory, DmaBuf, ListedGpu, Vendor, functions, parse_bus_id, read_text};
use crate::{Error, ErrorKind, MemoryKind, Result, host::Place};

pub(super) const REGISTRATION_HINT: &str = "dma-buf needs NVIDIA's open kernel modules, Linux 5.12, \
    rdma-core 34 and a NIC that takes it; peermem needs `modprobe nvidia-peermem`, which needs DOCA-OFED; \
    `rbench doctor` shows what is missing";

mod attribute {
    pub const INTEGRATED: i32 = 18;
    pub const FLUSH_WRITES_OPTIONS: i32 = 117;
    pub const WRITES_ORDERING: i32 = 118;
    pub const DMA_BUF_SUPPORTED: i32 = 124;
}
const POINTER_SYNC_MEMOPS: c_int = 6;
const HANDLE_DMA_BUF_FD: c_int = 1;
const FLUSH_CURRENT_CONTEXT: c_int = 0;
const FLUSH_BY_HOST_CALL: c_int = 1;
/// As a write ordering and as the scope of a flush: the GPU itself sees a NIC's writes in order.
const TO_OWNER: c_int = 100;
const NO_DEVICE: c_int = 100;

/// Whether the library has failed for this process alone: for its address space, the stub library, a container's
/// forward-compatible library, or MPS.
pub(super) fn is_of_this_process(error: &Error) -> bool {
    [2, 34, 804, 805].iter().any(|status| error.message().ends_with(&format!("({status})")))
}

// Without `_v2`, a memory call is the old one with 32-bit pointers.
functions!(Functions {
    fn cuInit(c_uint) -> c_int;
    fn cuGetErrorName(c_int, *mut *const c_char) -> c_int;
    fn cuDeviceGetCount(*mut c_int) -> c_int;
    fn cuDeviceGet(*mut c_int, c_int) -> c_int;
    fn cuDeviceGetName(*mut c_char, c_int, c_int) -> c_int;
    fn cuDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> c_int;
    fn cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> c_int;
    fn cuDevicePrimaryCtxRetain(*mut *mut c_void, c_int) -> c_int;
    fn cuDevicePrimaryCtxRelease_v2(c_int) -> c_int;
    fn cuCtxSetCurrent(*mut c_void) -> c_int;
    fn cuCtxSynchronize() -> c_int;
    fn cuMemAlloc_v2(*mut u64, usize) -> c_int;
    fn cuMemFree_v2(u64) -> c_int;
    fn cuPointerSetAttribute(*const c_void, c_int, u64) -> c_int;
    fn cuMemsetD8_v2(u64, u8, usize) -> c_int;
    fn cuMemcpyHtoD_v2(u64, *const c_void, usize) -> c_int;
    fn cuMemcpyDtoH_v2(*mut c_void, u64, usize) -> c_int;
    optional:
    fn cuMemGetHandleForAddressRange(*mut c_int, u64, usize, c_int, u64) -> c_int;
    fn cuFlushGPUDirectRDMAWrites(c_int, c_int) -> c_int;
});

pub(super) struct Cuda(Functions);

/// Calls a function of the library. Its error names `$step` and the function.
macro_rules! call {
    ($cuda:expr, $step:expr, $function:ident($($argument:expr),*)) => {
        $cuda.check($step, stringify!($function), ($cuda.0.$function)($($argument),*))
    };
}

impl Cuda {
    pub fn load() -> Result<&'static Self> {
        static LOADED: OnceLock<Cuda> = OnceLock::new();
        if let Some(cuda) = LOADED.get() {
            return Ok(cuda);
        }
        let functions = Functions::load(&["libcuda.so.1"]).map_err(|cause| {
            Error::unavailable("load CUDA", cause).with_hint(match Place::of_this_process() {
                Place::Pod => "request nvidia.com/gpu in the pod's limits",
                Place::Container => "start the container with the GPUs, as with `--gpus all`",
                _ => "install NVIDIA's driver, release 450 or later",
            })
        })?;
        Ok(LOADED.get_or_init(|| Self(functions)))
    }

    fn check(&self, step: &str, function: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: the call gives a static C string, or leaves null.
        let name = unsafe {
            (self.0.cuGetErrorName)(status, &mut name);
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        let hint = match status {
            2 => "lower --size, --depth or --threads; `nvidia-smi` shows who else uses the GPU's memory",
            34 => "this is the toolkit's stub library: take its `stubs` folder out of LD_LIBRARY_PATH",
            46 => "another process has the GPU in exclusive mode: see `nvidia-smi`",
            NO_DEVICE => {
                "this process sees no GPU: see `nvidia-smi` and CUDA_VISIBLE_DEVICES, and ask the scheduler for one"
            }
            802 => "start nvidia-fabricmanager, which hosts with NVSwitches need",
            803 => {
                "libcuda and the kernel module are of different releases: reboot, or install the driver again"
            }
            _ => "see `nvidia-smi`, and look for Xid messages in `dmesg`",
        };
        let message = format!("{function}: {} ({status})", name.to_string_lossy());
        Err(Error::unavailable(step, message).with_hint(hint))
    }

    fn device(&self, index: u32) -> Result<c_int> {
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, "find the GPU", cuDeviceGet(&mut device, index as c_int)) }.map(|()| device)
    }

    /// 0 where the driver is too old to know it.
    fn attribute(&self, device: c_int, attribute: c_int) -> c_int {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        if unsafe { (self.0.cuDeviceGetAttribute)(&mut value, attribute, device) } == 0 { value } else { 0 }
    }

    fn exports_dmabuf(&self, device: c_int) -> bool {
        self.0.cuMemGetHandleForAddressRange.is_some()
            && self.attribute(device, attribute::DMA_BUF_SUPPORTED) != 0
    }
}

impl Vendor for Cuda {
    fn gpus(&self) -> Result<Vec<ListedGpu>> {
        let step = "find a CUDA GPU";
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        unsafe {
            call!(self, step, cuInit(0))?;
            call!(self, step, cuDeviceGetCount(&mut count))?;
        }
        self.check(step, "cuDeviceGetCount", if count > 0 { 0 } else { NO_DEVICE })?;
        let list = |index| {
            let device = self.device(index)?;
            // SAFETY: `read_text` gives a buffer of that length.
            let name = read_text(|to, room| unsafe { call!(self, step, cuDeviceGetName(to, room, device)) })?;
            // SAFETY: as above.
            let id =
                read_text(|to, room| unsafe { call!(self, step, cuDeviceGetPCIBusId(to, room, device)) })?;
            Ok(ListedGpu {
                kind: MemoryKind::Cuda,
                bus_id: parse_bus_id(&id)?,
                index: Some(index),
                name: Some(name),
                exports_dmabuf: Some(self.exports_dmabuf(device)),
            })
        };
        (0..count as u32).map(list).collect()
    }

    fn open(&'static self, index: u32) -> Result<Box<dyn DeviceMemory>> {
        let step = "open the GPU";
        let device = self.device(index)?;
        if self.attribute(device, attribute::INTEGRATED) != 0 {
            return Err(Error::unavailable(step, "it is integrated, and has no memory of its own")
                .with_hint("use host memory, which this GPU shares"));
        }
        let needs_flush = self.attribute(device, attribute::WRITES_ORDERING) < TO_OWNER
            && self.attribute(device, attribute::FLUSH_WRITES_OPTIONS) & FLUSH_BY_HOST_CALL != 0;
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(self, step, cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        Ok(Box::new(PrimaryContext { cuda: self, device, context, needs_flush }))
    }
}

/// The driver counts its users, and destroys it with the last.
struct PrimaryContext {
    cuda: &'static Cuda,
    device: c_int,
    context: *mut c_void,
    /// A completion is in host memory, and can overtake its data on the way to this GPU.
    needs_flush: bool,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for PrimaryContext {}
// SAFETY: as above.
unsafe impl Sync for PrimaryContext {}

impl PrimaryContext {
    /// Makes it the calling thread's context.
    fn enter(&self, step: &str) -> Result<&'static Cuda> {
        // SAFETY: the context is retained.
        unsafe { call!(self.cuda, step, cuCtxSetCurrent(self.context)) }.map(|()| self.cuda)
    }
}

impl DeviceMemory for PrimaryContext {
    fn allocate(&self, bytes: usize) -> Result<u64> {
        let step = &format!("allocate {} KiB of GPU memory", bytes >> 10);
        let cuda = self.enter(step)?;
        let mut address = 0;
        let is_on: c_uint = 1;
        // SAFETY: the pointers are to locals.
        unsafe {
            call!(cuda, step, cuMemAlloc_v2(&mut address, bytes))?;
            // Without this, a copy to the GPU may return before its DMA has ended.
            call!(cuda, step, cuPointerSetAttribute((&raw const is_on).cast(), POINTER_SYNC_MEMOPS, address))
                .inspect_err(|_| self.free(address))?;
        }
        Ok(address)
    }

    fn free(&self, address: u64) {
        if let Ok(cuda) = self.enter("free GPU memory") {
            // SAFETY: the driver checks the address. What it cannot free goes with the context.
            unsafe { (cuda.0.cuMemFree_v2)(address) };
        }
    }

    fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        let step = "clear GPU memory";
        let cuda = self.enter(step)?;
        // SAFETY: the driver checks the range, and no host memory is involved.
        unsafe {
            call!(cuda, step, cuMemsetD8_v2(address, 0, bytes))?;
            call!(cuda, step, cuCtxSynchronize())
        }
    }

    fn copy_in(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let step = "copy to the GPU";
        let cuda = self.enter(step)?;
        // SAFETY: the length is that of the slice.
        unsafe { call!(cuda, step, cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len())) }
            .map_err(|error| error.with_kind(ErrorKind::Fault))
    }

    fn copy_out(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let step = "copy from the GPU";
        let cuda = self.enter(step)?;
        let flush = cuda.0.cuFlushGPUDirectRDMAWrites.filter(|_| self.needs_flush);
        // SAFETY: the length is that of the slice.
        let copied = unsafe {
            let status = flush.map_or(0, |flush| flush(FLUSH_CURRENT_CONTEXT, TO_OWNER));
            cuda.check(step, "cuFlushGPUDirectRDMAWrites", status).and_then(|()| {
                call!(cuda, step, cuMemcpyDtoH_v2(into.as_mut_ptr().cast(), address, into.len()))
            })
        };
        copied.map_err(|error| error.with_kind(ErrorKind::Fault))
    }

    fn export(&self, address: u64, bytes: usize, pcie_mapping: bool) -> Result<DmaBuf> {
        let step = "export a dma-buf";
        let cuda = self.enter(step)?;
        let export = cuda.0.cuMemGetHandleForAddressRange.filter(|_| cuda.exports_dmabuf(self.device));
        let export = export.ok_or_else(|| Error::unavailable(step, "the GPU's driver cannot export one"))?;
        let mut fd = -1;
        // SAFETY: the pointer is to a local, and on success it holds a new descriptor.
        unsafe {
            let status = export(&mut fd, address, bytes, HANDLE_DMA_BUF_FD, pcie_mapping.into());
            cuda.check(step, "cuMemGetHandleForAddressRange", status)?;
            Ok(DmaBuf { file: OwnedFd::from_raw_fd(fd), offset: 0 })
        }
    }
}

impl Drop for PrimaryContext {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and every buffer has been freed.
        unsafe { (self.cuda.0.cuDevicePrimaryCtxRelease_v2)(self.device) };
    }
}
