//! The parameters of CUDA's calls, from the headers that come with CUPTI.
//!
//! A callback's name changes whenever its parameters do, so the headers of any release will do.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use longpole_spool::gpu::{Parameter, ValueKind};

use crate::gpu::headers;
use crate::gpu::signatures::{self, INT, SIZE};
use crate::{sys, thread};

const NEEDED_HEADERS: [&str; 2] = ["generated_cuda_runtime_api_meta.h", "generated_cuda_meta.h"];
const FURTHER_HEADERS: [&str; 5] = [
    "generated_cudart_removed_meta.h",
    "generated_cudaGL_meta.h",
    "generated_cuda_gl_interop_meta.h",
    "generated_cudaVDPAU_meta.h",
    "generated_cuda_vdpau_interop_meta.h",
];

/// All of them, one after another.
static HEADERS: OnceLock<String> = OnceLock::new();

/// Unless this is called, no call has arguments.
pub fn read_headers(library: &Path) {
    match folders(library).iter().find_map(|folder| read_folder(folder)) {
        Some(text) => drop(HEADERS.set(text)),
        None => thread::warn(&format!(
            "the arguments of CUDA calls were not recorded: no {} was found with {}. Install \
             CUPTI's headers (conda's cuda-cupti-dev, or Debian's libcupti-dev), or set CUDA_HOME \
             to a toolkit that has them",
            NEEDED_HEADERS[0],
            library.display()
        )),
    }
}

/// Packages put `include` beside the library's folder, or beside that folder's own.
fn folders(library: &Path) -> Vec<PathBuf> {
    let resolved = library.canonicalize().ok();
    let own = [Some(library), resolved.as_deref()].into_iter().flatten().filter_map(Path::parent);
    (own.map(Path::to_path_buf).chain(longpole_spool::cupti::toolkit_folders()))
        .flat_map(|folder| {
            ["../include", "../../include", "../targets/x86_64-linux/include"]
                .map(|relative| folder.join(relative))
        })
        .collect()
}

fn read_folder(folder: &Path) -> Option<String> {
    let read = |name: &str| {
        let path = CString::new(folder.join(name).into_os_string().into_vec()).ok()?;
        String::from_utf8(sys::read_file(&path).ok()?).ok()
    };
    let mut text = NEEDED_HEADERS.into_iter().map(read).collect::<Option<String>>()?;
    text.extend(FURTHER_HEADERS.into_iter().filter_map(read));
    // A few members are followed by what is left of a macro for their default value.
    Some(text.replace(" __dv;", ";"))
}

/// `callback` has its suffixes, as in `cudaMalloc_v3020`.
pub fn parameters(callback: &str) -> Vec<Parameter> {
    let members = HEADERS.get().and_then(|it| headers::members(it, &format!("{callback}_params")));
    members.map_or_else(Vec::new, |members| signatures::parameters(members, types))
}

/// The two APIs name most things alike, so these are in lower case, with no prefix and no `_t`.
const HANDLES: &str = "array array_const context devresourcedesc deviceptr event externalmemory \
    externalsemaphore function graph graphexec graphicsresource graphnode greenctx hostfn kernel \
    library linkstate memorypool mempool memgenericallocationhandle mipmappedarray \
    mipmappedarray_const module occupancyb2dsize stream surfref texref userobject";
const ENUMS: &str = "address_mode array_format coredumpsettings device devresourcetype error \
    execaffinitytype filter_mode flushgpudirectrdmawritesscope flushgpudirectrdmawritestarget \
    func_cache gldevicelist jitinputtype limit mem_advise memallocationgranularity_flags \
    memallocationhandletype memallocationtype memrangehandletype multicastgranularity_flags \
    outputmode result sharedconfig streamcapturemode tensormapdatatype tensormapfloatoobfill \
    tensormapim2colwidemode tensormapinterleave tensormapl2promotion tensormapswizzle";

pub fn types(name: &str) -> Option<ValueKind> {
    const UNSIGNED: ValueKind = ValueKind::Unsigned { bytes: 4 };
    let bare = match name {
        "GLenum" | "GLuint" | "VdpDevice" | "VdpOutputSurface" | "VdpVideoSurface" => {
            return Some(UNSIGNED);
        }
        _ => ["cuda", "CU", "cu"].iter().find_map(|prefix| name.strip_prefix(prefix))?,
    };
    let bare = &*bare.trim_end_matches("_t").to_ascii_lowercase();
    let is_among = |list: &str| list.split(' ').any(|known| known == bare);
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| bare.ends_with(ending));
    Some(match bare {
        "uint32" | "deviceptr_v1" => UNSIGNED,
        "uint64" | "surfobject" | "surfaceobject" | "texobject" | "textureobject" => SIZE,
        "extent" => ValueKind::Bytes { bytes: 24, alignment: 8 },
        "pitchedptr" => ValueKind::Bytes { bytes: 32, alignment: 8 },
        "memlocation" => ValueKind::Bytes { bytes: 8, alignment: 4 },
        "ipceventhandle" | "ipcmemhandle" => ValueKind::Bytes { bytes: 64, alignment: 1 },
        _ if is_among(HANDLES) || ends_with(&["callback", "callbackhandle"]) => ValueKind::Pointer,
        _ if is_among(ENUMS) || ends_with(&["attribute", "attrid"]) => INT,
        _ => return None,
    })
}
