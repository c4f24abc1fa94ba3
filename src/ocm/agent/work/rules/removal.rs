//! Removes many values from a document at once, so that no removal shifts the list index of another.

use std::{collections::HashSet, ptr};

use serde_json::Value;

/// Values within one document, known by address. The document must not change until they are removed.
#[derive(Default)]
pub struct Removal(HashSet<usize>);

impl Removal {
    pub fn mark(&mut self, value: &Value) {
        self.0.insert(ptr::from_ref(value).addr());
    }

    fn is_marked(&self, value: &Value) -> bool {
        self.0.contains(&ptr::from_ref(value).addr())
    }

    pub fn apply(&self, value: &mut Value) {
        // A removal moves the siblings, so all of them are looked at first.
        match value {
            Value::Array(items) => {
                for item in &mut *items {
                    self.apply(item);
                }
                let mut marks = items.iter().map(|item| self.is_marked(item)).collect::<Vec<_>>().into_iter();
                items.retain(|_| marks.next() == Some(false));
            }
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.apply(field));
                let mut marks = fields.values().map(|field| self.is_marked(field)).collect::<Vec<_>>().into_iter();
                fields.retain(|_, _| marks.next() == Some(false));
            }
            _ => {}
        }
    }
}

/// A place in a list, where a negative index counts from the end.
pub fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { length.checked_sub(distance) } else { Some(distance).filter(|at| *at < length) }
}
