//! Reads and writes one Parquet file, a row group at a time.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageReader, PageWriter};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{
    ColumnChunkMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::schema::{Column, ColumnType, Kind};
use crate::{Error, varint};

const FIRST_FOOTER_BYTES: usize = 8 << 10;
/// The footer's key for a JSON list of [`GroupNote`].
const NOTES_KEY: &str = "longpole.row_groups";

/// What we know of a row group beyond Parquet's own metadata.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct GroupNote {
    /// So that damage gives an error and not wrong numbers.
    pub checksum: u64,
    /// For spans: their process, earliest start and latest end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spans: Option<(u32, i64, i64)>,
}

/// XXH3 of a row group's bytes, seeded with what the footer says about their meaning.
fn checksum(bytes: &[u8], group: &RowGroupMetaData, spans: Option<(u32, i64, i64)>) -> u64 {
    let (process, start, end) = spans.unwrap_or_default();
    let mut meaning = [group.num_rows(), process.into(), start, end].map(i64::to_le_bytes).concat();
    for column in group.columns() {
        meaning.extend(column.column_descr().name().as_bytes());
        meaning.push(column.column_descr().max_def_level() as u8);
        meaning.extend(column.compressed_size().to_le_bytes());
    }
    XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(&meaning), bytes)
}

pub enum ColumnData {
    Values(Column),
    /// A required column that is one `DELTA_BINARY_PACKED` page, perhaps with its least and
    /// greatest value.
    Packed(Vec<u8>, Option<(i64, i64)>),
}

/// Builds a file in memory, so that a full disk can only fail the one final write.
pub struct TableBuilder {
    writer: SerializedFileWriter<Vec<u8>>,
    notes: Vec<GroupNote>,
    pub rows: usize,
    /// Spans that were given no length, since their times were impossible.
    pub mended: u64,
}

impl TableBuilder {
    pub fn new(columns: &[ColumnType]) -> ParquetResult<Self> {
        let fields = columns.iter().map(|ColumnType { name, kind, optional }| {
            let (physical, logical) = match kind {
                Kind::Bool => ("boolean", ""),
                Kind::Int => ("int64", ""),
                Kind::Uint => ("int64", "(INTEGER(64,false))"),
                Kind::Float => ("double", ""),
                Kind::Text => ("binary", "(STRING)"),
                Kind::Bytes => ("binary", ""),
            };
            format!(
                "{} {physical} {name} {logical};",
                if *optional { "optional" } else { "required" }
            )
        });
        let schema =
            parse_message_type(&format!("message longpole {{ {} }}", fields.collect::<String>()))?;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true);
        for counter in
            ["id", "correlation", "parent_correlation", "request", "time_ns", "start_ns", "end_ns"]
        {
            properties = properties
                .set_column_dictionary_enabled(counter.into(), false)
                .set_column_encoding(counter.into(), Encoding::DELTA_BINARY_PACKED);
        }
        let writer =
            SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build()))?;
        Ok(Self { writer, notes: Vec::new(), rows: 0, mended: 0 })
    }

    pub fn add_group(
        &mut self,
        rows: usize,
        columns: Vec<ColumnData>,
        spans: Option<(u32, i64, i64)>,
    ) -> ParquetResult<()> {
        let start = self.writer.bytes_written();
        let descriptors = self.writer.schema_descr().columns().to_vec();
        let mut group = self.writer.next_row_group()?;
        for (data, descriptor) in columns.into_iter().zip(descriptors) {
            let (page, encoding, statistics) = match data {
                ColumnData::Values(column)
                    if descriptor.max_def_level() > 0 && !column.present.contains(&1) =>
                {
                    (null_page(rows), Encoding::PLAIN, None)
                }
                ColumnData::Values(column) => {
                    let mut writer =
                        group.next_column()?.ok_or_else(|| general("too many columns"))?;
                    write_values(writer.untyped(), column, descriptor.max_def_level() > 0)?;
                    writer.close()?;
                    continue;
                }
                ColumnData::Packed(page, range) => {
                    let statistics = range.map(|(least, most)| {
                        Statistics::int64(Some(least), Some(most), None, Some(0), false)
                    });
                    (page, Encoding::DELTA_BINARY_PACKED, statistics)
                }
            };
            let bytes = frame_page(page, rows, encoding)?;
            let mut metadata = ColumnChunkMetaData::builder(descriptor)
                .set_encodings(vec![encoding, Encoding::RLE])
                .set_num_values(rows as i64)
                .set_total_compressed_size(bytes.len() as i64)
                .set_total_uncompressed_size(bytes.len() as i64);
            if let Some(statistics) = statistics {
                metadata = metadata.set_statistics(statistics);
            }
            group.append_column(&bytes, finished_column(metadata.build()?, rows))?;
        }
        let metadata = group.close()?;
        self.writer.flush()?;
        let checksum = checksum(&self.writer.inner()[start..], &metadata, spans);
        self.notes.push(GroupNote { checksum, spans });
        self.rows += rows;
        Ok(())
    }

    /// Takes over a row group of a file with the same columns, without decoding it.
    pub fn copy_group(&mut self, source: &Group) -> ParquetResult<()> {
        let mut group = self.writer.next_row_group()?;
        for column in source.metadata.columns() {
            group.append_column(&*source.bytes, finished_column(column.clone(), source.rows))?;
        }
        group.close()?;
        self.notes.push(source.note);
        self.rows += source.rows;
        Ok(())
    }

    pub fn finish(mut self) -> ParquetResult<Vec<u8>> {
        let notes = serde_json::to_string(&self.notes).map_err(general)?;
        self.writer.append_key_value_metadata(KeyValue::new(NOTES_KEY.into(), notes));
        self.writer.into_inner()
    }
}

fn general(cause: impl ToString) -> ParquetError {
    ParquetError::General(cause.to_string())
}

fn finished_column(metadata: ColumnChunkMetaData, rows: usize) -> ColumnCloseResult {
    ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}

fn write_values(writer: &mut ColumnWriter, column: Column, optional: bool) -> ParquetResult<usize> {
    let present = optional.then_some(&column.present[..]);
    match writer {
        ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(&column.bools, present, None),
        ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&column.ints, present, None),
        ColumnWriter::DoubleColumnWriter(writer) => {
            writer.write_batch(&column.floats, present, None)
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            let (joined, mut start) = (Bytes::from(column.joined), 0);
            let text = |&end| joined.slice(std::mem::replace(&mut start, end)..end).into();
            writer.write_batch(&column.ends.iter().map(text).collect::<Vec<_>>(), present, None)
        }
        _ => Err(general("unknown column type")),
    }
}

/// The definition levels as one run of zeroes, after their length.
fn null_page(rows: usize) -> Vec<u8> {
    let mut run = Vec::new();
    varint::put(&mut run, (rows as u64) << 1);
    run.push(0);
    [&(run.len() as u32).to_le_bytes()[..], &run].concat()
}

fn frame_page(page: Vec<u8>, rows: usize, encoding: Encoding) -> ParquetResult<Bytes> {
    let length = page.len();
    let page = Page::DataPage {
        buf: page.into(),
        num_values: rows as u32,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    let mut sink = TrackedWrite::new(Vec::with_capacity(length + 64));
    SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, length))?;
    sink.flush()?;
    Ok(sink.into_inner()?.into())
}

/// Runs the Parquet library on a file's bytes. It asserts where it might have returned an error.
fn guarded<T>(path: &Path, read: impl FnOnce() -> ParquetResult<T>) -> Result<T, Error> {
    let outcome = catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(general("its contents contradict each other")));
    outcome.map_err(|cause| Error::damaged(path, cause))
}

/// A file whose footer has been read.
pub struct TableFile {
    pub path: PathBuf,
    metadata: ParquetMetaData,
    pub notes: Vec<GroupNote>,
    /// Without it the file is opened for each group, since a recording may have thousands of files.
    held: Option<Arc<File>>,
}

fn held_or_opened(held: Option<&Arc<File>>, path: &Path) -> Result<Arc<File>, Error> {
    let open = || File::open(path).map(Arc::new).map_err(Error::io("read", path));
    held.cloned().map_or_else(open, Ok)
}

impl TableFile {
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        Self::new(path, None)
    }

    pub fn new(path: PathBuf, held: Option<Arc<File>>) -> Result<Self, Error> {
        let file = held_or_opened(held.as_ref(), &path)?;
        let metadata = guarded(&path, || read_footer(&file))?;
        let notes = metadata.file_metadata().key_value_metadata().and_then(|pairs| {
            let notes = pairs.iter().find(|pair| pair.key == NOTES_KEY)?.value.as_ref()?;
            serde_json::from_str::<Vec<GroupNote>>(notes)
                .ok()
                .filter(|notes| notes.len() == metadata.num_row_groups())
        });
        let notes =
            notes.ok_or_else(|| Error::damaged(&path, "its footer lacks longpole's checksums"))?;
        Ok(Self { path, metadata, notes, held })
    }

    pub fn rows_in(&self, group: usize) -> usize {
        self.metadata.row_group(group).num_rows().max(0) as usize
    }

    pub fn group(&self, index: usize) -> Result<Group<'_>, Error> {
        let metadata = self.metadata.row_group(index);
        let file = held_or_opened(self.held.as_ref(), &self.path)?;
        let (mut start, mut end) = (u64::MAX, 0);
        for column in metadata.columns() {
            let offset = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
            let range =
                u64::try_from(offset).ok().zip(u64::try_from(column.compressed_size()).ok());
            let (offset, length) = range.unwrap_or((0, u64::MAX));
            (start, end) = (start.min(offset), end.max(offset + length));
        }
        if start > end || end > file.len() {
            return Err(Error::damaged(&self.path, "a row group lies outside the file"));
        }
        let mut bytes = vec![0; (end - start) as usize];
        file.read_exact_at(&mut bytes, start).map_err(Error::io("read", &self.path))?;
        if checksum(&bytes, metadata, self.notes[index].spans) != self.notes[index].checksum {
            return Err(Error::damaged(&self.path, "a checksum does not match"));
        }
        let bytes = Arc::new(FileSlice { start, bytes: bytes.into() });
        Ok(Group {
            path: &self.path,
            metadata,
            bytes,
            note: self.notes[index],
            rows: self.rows_in(index),
        })
    }

    pub fn groups(&self) -> impl Iterator<Item = Result<Group<'_>, Error>> {
        (0..self.notes.len()).map(|index| self.group(index))
    }
}

/// Leaves the file's position alone, since threads may share it.
fn read_footer(file: &File) -> ParquetResult<ParquetMetaData> {
    let (length, mut wanted) = (file.len(), FIRST_FOOTER_BYTES);
    let mut reader = ParquetMetaDataReader::new();
    loop {
        let mut tail = vec![0; wanted.min(length as usize)];
        let start = length - tail.len() as u64;
        file.read_exact_at(&mut tail, start)?;
        match reader.try_parse_sized(&Bytes::from(tail), length) {
            Err(ParquetError::NeedMoreData(needed)) if needed > wanted => wanted = needed,
            parsed => return parsed.and_then(|()| reader.finish()),
        }
    }
}

/// A row group whose bytes have been read and checked.
pub struct Group<'file> {
    pub path: &'file Path,
    metadata: &'file RowGroupMetaData,
    bytes: Arc<FileSlice>,
    pub note: GroupNote,
    pub rows: usize,
}

impl Group<'_> {
    fn chunk(&self, name: &str) -> Result<&ColumnChunkMetaData, Error> {
        let chunk =
            self.metadata.columns().iter().find(|chunk| chunk.column_descr().name() == name);
        chunk.ok_or_else(|| Error::damaged(self.path, format!("it has no column `{name}`")))
    }

    /// Of a column that was written as [`ColumnData::Packed`].
    pub fn packed_page(&self, name: &str) -> Result<Bytes, Error> {
        let chunk = self.chunk(name)?;
        let open = || SerializedPageReader::new(self.bytes.clone(), chunk, self.rows, None);
        let page = guarded(self.path, || open()?.get_next_page())?;
        let page = page.filter(|page| page.encoding() == Encoding::DELTA_BINARY_PACKED);
        page.map(|page| page.buffer().clone()).ok_or_else(|| self.bad_value(name))
    }

    /// An optional column that is missing is all null.
    fn read_into(&self, wanted: &ColumnType, column: &mut Column) -> Result<(), Error> {
        let Column { present, bools, ints, floats, bytes, .. } = column;
        let chunk = match self.chunk(wanted.name) {
            Err(_) if wanted.optional => return Ok(()),
            chunk => chunk?,
        };
        guarded(self.path, || {
            let pages = SerializedPageReader::new(self.bytes.clone(), chunk, self.rows, None)?;
            // One more than there should be, to notice a footer that claims too few.
            let (most, present) = (self.rows + 1, Some(present));
            let (rows, ..) = match get_column_reader(chunk.column_descr_ptr(), Box::new(pages)) {
                ColumnReader::BoolColumnReader(mut reader) => {
                    reader.read_records(most, present, None, bools)
                }
                ColumnReader::Int64ColumnReader(mut reader) => {
                    reader.read_records(most, present, None, ints)
                }
                ColumnReader::DoubleColumnReader(mut reader) => {
                    reader.read_records(most, present, None, floats)
                }
                ColumnReader::ByteArrayColumnReader(mut reader) => {
                    reader.read_records(most, present, None, bytes)
                }
                _ => Err(general(format!("column `{}` has the wrong type", wanted.name))),
            }?;
            if rows == self.rows {
                Ok(())
            } else {
                Err(general(format!("column `{}` has the wrong length", wanted.name)))
            }
        })
    }

    pub fn read(&self, wanted: &[ColumnType]) -> Result<Vec<Column>, Error> {
        self.read_some(wanted, |_| true)
    }

    /// The columns that are not needed come out as nulls.
    pub fn read_some(
        &self,
        wanted: &[ColumnType],
        is_needed: impl Fn(&str) -> bool,
    ) -> Result<Vec<Column>, Error> {
        let mut columns = vec![Column::default(); wanted.len()];
        wanted
            .iter()
            .zip(&mut columns)
            .filter(|(wanted, _)| is_needed(wanted.name))
            .try_for_each(|(wanted, column)| self.read_into(wanted, column))?;
        Ok(columns)
    }

    pub fn bad_value(&self, column: &str) -> Error {
        Error::damaged(
            self.path,
            format!(
                "column `{column}` holds a value that is out of range, or an id of a table whose files are missing"
            ),
        )
    }
}

/// Part of a file, addressed by the file's offsets.
struct FileSlice {
    start: u64,
    bytes: Bytes,
}

impl Length for FileSlice {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for FileSlice {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.bytes
            .get_bytes(start.checked_sub(self.start).ok_or_else(|| general("bad offset"))?, length)
    }
}
