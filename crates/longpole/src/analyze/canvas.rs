//! A grid of characters to draw on.

#[derive(Default)]
pub struct Canvas(Vec<Vec<char>>);

impl Canvas {
    pub fn put(&mut self, x: usize, y: usize, text: &str) {
        if self.0.len() <= y {
            self.0.resize(y + 1, Vec::new());
        }
        let (row, end) = (&mut self.0[y], x + text.chars().count());
        if row.len() < end {
            row.resize(end, ' ');
        }
        row.splice(x..end, text.chars());
    }

    pub fn at(&self, x: usize, y: usize) -> char {
        self.0.get(y).and_then(|row| row.get(x)).copied().unwrap_or(' ')
    }

    pub fn height(&self) -> usize {
        self.0.len()
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|row| format!("{}\n", String::from_iter(row).trim_end())).collect()
    }
}
