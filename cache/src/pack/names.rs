//! Compresses the names of several entries at once.
//!
//! Choosing a symbol takes a load from memory, and the next choice depends on it. So entries are
//! drafted with gaps for their names, the names are lined up in a few lanes, and the lanes are cut
//! into symbols side by side, which overlaps those loads. The codes are then spliced into the gaps.

use std::hint::select_unpredictable;

use arrayvec::ArrayVec;
use bytemuck::{Zeroable, cast};
use pith_protocol::dns::{Name, POINTER};
use wide::{i8x32, i16x16, u32x8, u64x4};

use super::symbols::{AS_QUESTION, MAX_SYMBOL_LEN, Symbols, VERBATIM};
use super::{Buffer, Writer, buffer};
use crate::piece::{Piece, Span};

/// The most entries between two calls of [`Names::clear`].
pub const MAX_ENTRIES: usize = 64;

const LANES: usize = 4;
const LANE_LEN: usize = 1024;
const MAX_GAPS: usize = 256;

/// The *load* is the bytes of names in the lanes, plus this much for each name. Limiting the load
/// then limits the number of gaps too.
const GAP_LOAD: usize = 12;
/// Up to this load, the shortest lane has room for each of a record's three names.
const MAX_LOAD: usize = LANES * (LANE_LEN - 256) - 2 * 256;

const _: () = assert!(MAX_LOAD / GAP_LOAD + 3 <= MAX_GAPS);

/// Names are examined this many bytes at a time.
const CHUNK: usize = 64;
/// Codes are spliced this many at a time.
const GROUP: usize = 16;
/// Repeating less of the question than this would save nothing.
const MIN_REPEATED: usize = 6;

/// The most names in an entry's piece of names. Its SOA has two more.
pub const MAX_SHARED_NAMES: usize = 6;

/// Where a name goes.
#[derive(Clone, Copy)]
pub struct Destination {
    pub entry: u8,
    /// The piece that the name is part of, together with `lead` bytes before it.
    pub piece: Option<Piece>,
    pub lead: u8,
}

/// What splicing finds out about an entry.
#[derive(Clone, Default)]
pub struct Spliced {
    /// How many bytes its names have added.
    pub growth: u32,
    /// Until the packer finishes the entry, their offsets count from the first entry's start.
    pub spans: ArrayVec<Span, { MAX_SHARED_NAMES + 2 }>,
    /// Whether a name went straight into the draft, and so has no span.
    pub lacks_a_span: bool,
}

/// A name and the bytes after it, which may be anything.
pub type Window = [u8; Name::MAX_LEN + 1 + CHUNK];

pub struct Names {
    symbols: &'static Symbols,
    lanes: Box<[Lane; LANES]>,
    lane_lens: [usize; LANES],
    gaps: ArrayVec<Gap, MAX_GAPS>,
    load: usize,
    /// The draft up to `drafted` is in `whole` up to `whole_len`, with its names.
    whole: Box<Buffer>,
    drafted: usize,
    whole_len: usize,
    /// Whoever starts an entry clears its place here.
    pub entries: [Spliced; MAX_ENTRIES],
}

#[derive(Zeroable)]
struct Lane {
    text: [u8; LANE_LEN + CHUNK],
    choices: [u16; LANE_LEN + GROUP],
}

#[derive(Clone, Copy)]
struct Gap {
    draft_at: u32,
    text_at: u16,
    /// Codes longer than this give way to the name itself.
    limit: u16,
    lane: u8,
    to: Destination,
}

impl Names {
    pub fn new() -> Self {
        Self {
            symbols: Symbols::built_in(),
            lanes: bytemuck::zeroed_box(),
            lane_lens: [0; _],
            gaps: ArrayVec::new(),
            load: 0,
            whole: buffer(),
            drafted: 0,
            whole_len: 0,
            entries: std::array::from_fn(|_| Spliced::default()),
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.start_over(0, 0);
    }

    /// Call it before each question and record. Returns true if it had to splice, after which the
    /// draft so far must not change.
    #[inline]
    pub fn make_room(&mut self, draft: &Writer<'_>) -> bool {
        let is_full = self.load > MAX_LOAD;
        if is_full {
            std::hint::cold_path();
            self.splice(draft.whole(), draft.at);
        }
        is_full
    }

    /// Leaves a gap in an entry's draft for the name of `len` bytes that `window` starts with. Its
    /// first `repeated` bytes are those of the question. Returns where the draft ends.
    #[inline(never)]
    pub fn add(
        &mut self,
        mut to: Destination,
        window: &Window,
        len: usize,
        repeated: usize,
        mut draft: Writer<'_>,
    ) -> usize {
        if !is_plain(window, len) {
            self.entries[usize::from(to.entry)].lacks_a_span = true;
            draft.u8(VERBATIM);
            draft.slice(&window[..len]);
            return draft.at;
        }
        let repeats_question = repeated >= MIN_REPEATED;
        let repeated = select_unpredictable(repeats_question, repeated, 0);
        draft.prefix([AS_QUESTION, repeated as u8], 2 * usize::from(repeats_question));
        to.lead += 2 * u8::from(repeats_question);

        let lane = self.shortest_lane();
        let (text, text_at) = (&mut self.lanes[lane].text, self.lane_lens[lane]);
        let mut copied = 0;
        loop {
            text[text_at + copied..][..CHUNK]
                .copy_from_slice(&window[repeated + copied..][..CHUNK]);
            copied += CHUNK;
            if repeated + copied >= len {
                break;
            }
        }
        self.lane_lens[lane] += len - repeated;
        self.load += len + GAP_LOAD;
        self.gaps.push(Gap {
            draft_at: draft.at as u32,
            text_at: text_at as u16,
            limit: select_unpredictable(repeats_question, u16::MAX, len as u16 + 1),
            lane: lane as u8,
            to,
        });
        draft.at
    }

    /// Fills the gaps in the first `len` bytes of the draft.
    #[inline(never)]
    pub fn splice(&mut self, draft: &Buffer, len: usize) {
        match self.gaps.len() {
            0 => {}
            1 => self.cut::<1>(),
            2 => self.cut::<2>(),
            _ => self.cut::<LANES>(),
        }
        let (mut out, mut steps) = (Writer::new(&mut self.whole, self.whole_len), [0; LANES]);
        let (first_inner, mut drafted) = (self.symbols.first_inner(), self.drafted);
        for gap in &self.gaps {
            out.copy(draft, drafted..gap.draft_at as usize);
            drafted = gap.draft_at as usize;
            let (lane, start) = (usize::from(gap.lane), out.at);
            let Lane { text, choices } = &self.lanes[lane];
            loop {
                let group = choices[steps[lane] % LANE_LEN..].first_chunk();
                let (count, is_last) =
                    write_codes(*group.expect("there is slack"), first_inner, &mut out);
                steps[lane] += count;
                if is_last {
                    break;
                }
            }
            if out.at - start > gap.limit.into() {
                out.at = start;
                out.u8(VERBATIM);
                out.slice(&text[gap.text_at.into()..][..usize::from(gap.limit) - 1]);
            }
            let (entry, end) = (&mut self.entries[usize::from(gap.to.entry)], out.at as u32);
            entry.growth += end - start as u32;
            if let Some(piece) = gap.to.piece {
                entry.spans.push(Span { piece, start: start as u32 - u32::from(gap.to.lead), end });
            }
        }
        out.copy(draft, drafted..len);
        let whole_len = out.at;
        self.start_over(len, whole_len);
    }

    #[inline]
    fn start_over(&mut self, drafted: usize, whole_len: usize) {
        self.gaps.clear();
        (self.lane_lens, self.load, self.drafted, self.whole_len) = ([0; _], 0, drafted, whole_len);
    }

    /// The entries that have been spliced, back to back.
    #[inline]
    pub fn whole(&self) -> &Buffer {
        &self.whole
    }

    /// A lane that ends early goes on over old text, whose codes nobody reads.
    #[inline]
    fn cut<const USED: usize>(&mut self) {
        let mut ats = [0; USED];
        for step in 0..LANE_LEN {
            let mut any_short = 0;
            for (lane, Lane { text, choices }) in self.lanes[..USED].iter_mut().enumerate() {
                let word = text[ats[lane] % LANE_LEN..].first_chunk::<MAX_SYMBOL_LEN>();
                let choice = self.symbols.best(u64::from_le_bytes(*word.expect("there is slack")));
                choices[step] = choice;
                ats[lane] += usize::from(choice & 0xF);
                any_short |= ats[lane].wrapping_sub(self.lane_lens[lane]);
            }
            if any_short as isize >= 0 {
                break;
            }
        }
    }

    #[inline]
    fn shortest_lane(&self) -> usize {
        let tagged = self.lane_lens.iter().enumerate().map(|(lane, len)| len * LANES + lane);
        tagged.fold(usize::MAX, usize::min) % LANES
    }
}

/// How many bytes two names start with in common, as far as it pays to look.
#[inline]
pub fn common_prefix(ours: &Window, theirs: &Window) -> usize {
    leading(ours, 0, |at, bytes| bytes.simd_eq(half_chunk(theirs, at)))
}

/// Whether the codes can end the name, and nothing before its end can be taken for that: it is
/// ASCII up to its root label or a near pointer.
#[inline]
fn is_plain(window: &Window, len: usize) -> bool {
    let mut end = 0;
    loop {
        let ascii = leading(window, end, |_, bytes| bytes.simd_gt(i8x32::ZERO));
        end += ascii;
        if ascii < CHUNK || end >= len {
            break;
        }
    }
    let (last, rest) = (window[end], len.wrapping_sub(end));
    ((last == 0) & (rest == 1)) | ((last == POINTER) & (rest == 2))
}

/// For how many bytes of a chunk `test` holds, from its first on.
#[inline]
fn leading(window: &Window, from: usize, test: impl Fn(usize, i8x32) -> i8x32) -> usize {
    let mask = |at: usize| u64::from(test(at, half_chunk(window, at)).to_bitmask());
    (mask(from) | mask(from + CHUNK / 2) << 32).trailing_ones() as usize
}

#[inline]
fn half_chunk(window: &Window, at: usize) -> i8x32 {
    bytemuck::pod_read_unaligned(&window[at..][..CHUNK / 2])
}

/// Writes the codes of some choices up to the first that ends a name. Returns how many that is, and
/// whether there was one.
#[inline]
fn write_codes(choices: [u16; GROUP], first_inner: usize, out: &mut Writer<'_>) -> (usize, bool) {
    const POSITIONS: i16x16 =
        i16x16::from_array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]);
    let codes = cast::<_, u32x8>(choices) >> 4_u32 & u32x8::splat(0x0FFF_0FFF);
    let ends = i16x16::splat(first_inner as i16).simd_gt(cast::<_, i16x16>(codes)).to_bitmask();
    let count = (ends | 1 << (GROUP - 1)).trailing_zeros() as usize + 1;
    // Equal names must give equal bytes, so nothing may be left in the last half byte.
    let kept = i16x16::splat(count as i16).simd_gt(POSITIONS);
    let codes = codes & cast::<_, u32x8>(kept);
    let twos: u64x4 = cast(codes & u32x8::splat(0xFFF) | (codes >> 16_u32) << 12_u32);
    let fours = twos & u64x4::splat(0xFF_FFFF) | (twos >> 32_u32) << 24_u32;
    let room = out.room::<32>();
    for (index, four) in fours.to_array().into_iter().enumerate() {
        room[6 * index..][..8].copy_from_slice(&four.to_le_bytes());
    }
    out.at += (3 * count).div_ceil(2);
    (count, ends != 0)
}
