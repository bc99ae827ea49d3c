//! The binary's allocator. It ends with a message where Rust would abort, when the system refuses more memory.

use std::alloc::{GlobalAlloc, Layout};
use std::io::Write;

use mimalloc::MiMalloc;

/// The command's exit code for input that it cannot take.
const BAD_INPUT: i32 = 2;

pub struct Allocator;

// SAFETY: every call goes to mimalloc unchanged, and its answer comes back unchanged or not at all.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        granted(unsafe { MiMalloc.alloc(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        granted(unsafe { MiMalloc.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[inline]
fn granted(block: *mut u8) -> *mut u8 {
    if block.is_null() { give_up() } else { block }
}

#[cold]
fn give_up() -> ! {
    let message = "error: this needs more than the system's limit on memory\n \
                   = help: use fewer workers, rows or requests, and look for a loop that adds rows for ever\n";
    let mut stderr = std::io::stderr().lock();
    stderr.write_all(message.as_bytes()).ok();
    std::process::exit(BAD_INPUT)
}
