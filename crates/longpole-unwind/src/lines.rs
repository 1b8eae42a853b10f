//! The source lines of an ELF file's code, from its DWARF line table.

use gimli::{Dwarf, EndianSlice, LittleEndian};
use object::{Object, ObjectSection};

pub(crate) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub(crate) fn dwarf_of<'a>(file: &object::File<'a>) -> gimli::Result<Dwarf<Bytes<'a>>> {
    Dwarf::load(|id| {
        let bytes = file.section_by_name(id.name()).and_then(|section| section.data().ok());
        Ok(EndianSlice::new(bytes.unwrap_or_default(), LittleEndian))
    })
}

struct Row {
    address: u64,
    /// `None` where a run of code ends.
    file: Option<u32>,
    line: u64,
}

#[derive(Default)]
pub struct Lines {
    files: Vec<String>,
    /// By address.
    rows: Vec<Row>,
}

impl Lines {
    /// Has what comes before any damage.
    pub fn of(image: &[u8]) -> Self {
        let mut lines = Self::default();
        if let Ok(file) = object::File::parse(image) {
            let _ = lines.read(&file);
        }
        lines.rows.sort_by_key(|row| (row.address, row.file.is_some()));
        lines
    }

    fn read(&mut self, file: &object::File) -> gimli::Result<()> {
        let dwarf = dwarf_of(file)?;
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            let Some(program) = unit.line_program.clone() else { continue };
            let (mut rows, mut files) = (program.rows(), foldhash::HashMap::default());
            while let Some((header, row)) = rows.next_row()? {
                let text = |value| dwarf.attr_string(&unit, value).ok();
                let file = *files.entry(row.file_index()).or_insert_with(|| {
                    let entry = row.file(header)?;
                    let parts = [
                        unit.comp_dir,
                        entry.directory(header).and_then(text),
                        text(entry.path_name()),
                    ];
                    let path: std::path::PathBuf = parts
                        .iter()
                        .flatten()
                        .map(|it| it.to_string_lossy().into_owned())
                        .collect();
                    self.files.push(path.display().to_string());
                    Some(self.files.len() as u32 - 1)
                });
                let (file, line) =
                    (file.filter(|_| !row.end_sequence()), row.line().map_or(0, u64::from));
                self.rows.push(Row { address: row.address(), file, line });
            }
        }
        Ok(())
    }

    /// `FILE:LINE`. Code that the compiler made up has no line.
    pub fn find(&self, address: u64) -> Option<String> {
        let after = self.rows.partition_point(|row| row.address <= address);
        self.text(&self.rows[after.checked_sub(1)?])
    }

    /// Of the lines that begin at a function's address, the first is that of the function itself.
    pub fn find_first(&self, address: u64) -> Option<String> {
        let from = &self.rows[self.rows.partition_point(|row| row.address < address)..];
        from.iter().take_while(|row| row.address == address).find_map(|row| self.text(row))
    }

    fn text(&self, row: &Row) -> Option<String> {
        (row.line != 0).then_some(format!("{}:{}", self.files[row.file? as usize], row.line))
    }
}
