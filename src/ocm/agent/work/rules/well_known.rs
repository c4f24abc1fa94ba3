//! The conditions that need no expression.

use serde_json::Value;

pub struct Verdict {
    pub holds: bool,
    pub message: String,
}

/// `None` if no such condition is known for the object's kind. Like the Go agent's built-in expressions, it fails on
/// an object that lacks the field.
pub fn judge(object: &Value, condition: &str) -> Option<Result<Verdict, &'static str>> {
    match (object["apiVersion"].as_str()?, object["kind"].as_str()?, condition) {
        ("batch/v1", "Job", "Complete") => Some(job(object)),
        ("v1", "Pod", "Complete") => Some(pod(object)),
        _ => None,
    }
}

fn job(job: &Value) -> Result<Verdict, &'static str> {
    let status = job.get("status").ok_or("no such key: status")?;
    let holds = status["conditions"].as_array().into_iter().flatten().any(|condition| {
        matches!(condition["type"].as_str(), Some("Complete" | "Failed")) && condition["status"] == "True"
    });
    Ok(Verdict { holds, message: if holds { "Job is finished" } else { "Job is not finished" }.into() })
}

fn pod(pod: &Value) -> Result<Verdict, &'static str> {
    let phase = pod.get("status").ok_or("no such key: status")?["phase"].as_str().ok_or("no such key: phase")?;
    Ok(Verdict { holds: matches!(phase, "Succeeded" | "Failed"), message: format!("Pod is in phase {phase}") })
}
