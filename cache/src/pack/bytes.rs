//! Cursors over bytes that the packer itself wrote or sized. Running off an end is a bug, and panics.

use std::ops::Range;

/// Room for any packed entry or unpacked value.
pub const CAPACITY: usize = 128 << 10;

/// It is quicker to copy a fixed number of bytes than an exact one, so a buffer has slack at its end.
pub type Buffer = [u8; CAPACITY + 1024];

pub fn buffer() -> Box<Buffer> {
    bytemuck::zeroed_slice_box(size_of::<Buffer>()).try_into().expect("the length is right")
}

pub struct Writer<'a> {
    bytes: &'a mut Buffer,
    pub at: usize,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(bytes: &'a mut Buffer, at: usize) -> Self {
        Self { bytes, at }
    }

    /// Lends a copy to a function that is not inlined, and returns where it stopped. Lending
    /// `self` would keep it out of registers in all of the caller.
    #[inline]
    pub fn lend(&mut self, write: impl FnOnce(Writer<'_>) -> usize) {
        self.at = write(Writer::new(self.bytes, self.at));
    }

    /// Repeats `len` bytes from `from`, which end before the cursor.
    #[inline]
    pub fn repeat(&mut self, from: usize, len: usize) {
        for offset in (0..len).step_by(32) {
            self.patch(self.at + offset, chunk_at::<32>(self.bytes, from + offset));
        }
        self.at += len;
    }

    /// Copies part of another buffer, most quickly if it is short.
    #[inline]
    pub fn copy(&mut self, source: &Buffer, part: Range<usize>) {
        const SHORT: usize = 48;
        let len = part.end - part.start;
        if len > SHORT {
            return self.slice(&source[part]);
        }
        self.prefix(chunk_at::<SHORT>(source, part.start), len);
    }

    #[inline]
    pub fn u8(&mut self, byte: u8) {
        self.array([byte]);
    }

    #[inline]
    pub fn u16(&mut self, value: u16) {
        self.array(value.to_be_bytes());
    }

    #[inline]
    pub fn u32(&mut self, value: u32) {
        self.array(value.to_be_bytes());
    }

    #[inline]
    pub fn array<const N: usize>(&mut self, bytes: [u8; N]) {
        self.prefix(bytes, N);
    }

    /// Writes all of `bytes`, which is quicker than writing some, but keeps only `len`.
    #[inline]
    pub fn prefix<const N: usize>(&mut self, bytes: [u8; N], len: usize) {
        self.patch(self.at, bytes);
        self.at += len;
    }

    #[inline]
    pub fn patch<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        *self.room_at(at) = bytes;
    }

    /// The next `N` bytes, for several writes under one check. The caller moves the cursor.
    #[inline]
    pub fn room<const N: usize>(&mut self) -> &mut [u8; N] {
        self.room_at(self.at)
    }

    #[inline]
    fn room_at<const N: usize>(&mut self, at: usize) -> &mut [u8; N] {
        // With the slack, this one check covers both ends.
        assert!(at < CAPACITY);
        self.bytes[at..].first_chunk_mut().expect("there is slack")
    }

    #[inline]
    pub fn slice(&mut self, bytes: &[u8]) {
        self.bytes[self.at..self.at + bytes.len()].copy_from_slice(bytes);
        self.at += bytes.len();
    }

    /// Seven bits a byte, lowest first.
    #[inline]
    pub fn varint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.u8(value as u8);
    }

    #[inline]
    pub fn since(&self, start: usize) -> &[u8] {
        &self.bytes[start..self.at]
    }

    #[inline]
    pub fn since_mut(&mut self, start: usize) -> &mut [u8] {
        &mut self.bytes[start..self.at]
    }

    #[inline]
    pub fn whole(&self) -> &Buffer {
        self.bytes
    }

    #[inline]
    pub fn finish(self) -> &'a [u8] {
        &self.bytes[..self.at]
    }
}

#[inline]
fn chunk_at<const N: usize>(buffer: &Buffer, at: usize) -> [u8; N] {
    assert!(at < CAPACITY);
    *buffer[at..].first_chunk().expect("there is slack")
}

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn u8(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    #[inline]
    pub fn u16(&mut self) -> u16 {
        u16::from_be_bytes(self.array())
    }

    #[inline]
    pub fn u32(&mut self) -> u32 {
        u32::from_be_bytes(self.array())
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        self.slice(N).try_into().expect("the length is right")
    }

    #[inline]
    pub fn slice(&mut self, len: usize) -> &'a [u8] {
        let head;
        (head, self.0) = self.0.split_at(len);
        head
    }

    #[inline]
    pub fn varint(&mut self) -> u32 {
        let (mut value, mut shift) = (0, 0);
        loop {
            let byte = self.u8();
            value |= u32::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return value;
            }
            shift += 7;
        }
    }
}
