use std::cell::RefCell;

use tokio::time::sleep;

use super::*;

/// Runs passes of one second beside `script`, and gives each one's key and starting time in milliseconds.
async fn passes(queue: &Queue, fails: bool, script: impl Future<Output = ()>) -> Vec<(String, u128)> {
    let (shutdown, began, log) = (Shutdown::default(), Instant::now(), RefCell::new(Vec::new()));
    let pass = |key: Key| {
        log.borrow_mut().push((key.to_string(), began.elapsed().as_millis()));
        async move {
            sleep(Duration::from_secs(1)).await;
            anyhow::ensure!(!fails, "asked to fail");
            Ok(None)
        }
    };
    let script = async {
        script.await;
        shutdown.request();
    };
    tokio::join!(queue.run(2, &shutdown, pass), script);
    log.into_inner()
}

#[tokio::test(start_paused = true)]
async fn a_key_added_during_its_pass_runs_once_more_afterwards() {
    let queue = Queue::new("test");
    let script = async {
        for _ in 0..5 {
            queue.add("a");
            sleep(Duration::from_millis(100)).await;
        }
        sleep(Duration::from_secs(10)).await;
    };
    assert_eq!(passes(&queue, false, script).await, [("a".into(), 0), ("a".into(), 1000)]);
}

#[tokio::test(start_paused = true)]
async fn workers_are_limited_and_the_earliest_timer_wins() {
    let queue = Queue::new("test");
    ["a", "b", "c"].into_iter().for_each(|key| queue.add(key));
    [9, 5, 7].into_iter().for_each(|seconds| queue.add_after("d", Duration::from_secs(seconds)));
    let expected = [("a".into(), 0), ("b".into(), 0), ("c".into(), 1000), ("d".into(), 5000)];
    assert_eq!(passes(&queue, false, sleep(Duration::from_secs(20))).await, expected);
}

#[tokio::test(start_paused = true)]
async fn urgent_keys_overtake_and_a_waiting_key_moves_up() {
    let queue = Queue::new("test");
    ["a", "b", "c"].into_iter().for_each(|key| queue.add_as(Priority::Idle, key));
    ["d", "c"].into_iter().for_each(|key| queue.add(key));
    queue.add_as(Priority::Idle, "d");
    let order: Vec<_> = passes(&queue, false, sleep(Duration::from_secs(9))).await;
    assert_eq!(order.iter().map(|(key, _)| key).collect::<Vec<_>>(), ["d", "c", "a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn slow_work_leaves_workers_free_for_each_higher_priority() {
    let (queue, shutdown, started) = (Queue::new("test"), Shutdown::default(), RefCell::new(Vec::new()));
    (0..9).for_each(|key| queue.add_as(Priority::Idle, key.to_string()));
    let pass = |key: Key| {
        started.borrow_mut().push(key);
        async {
            sleep(Duration::from_mins(1)).await;
            Ok(None)
        }
    };
    let script = async {
        sleep(Duration::from_secs(1)).await;
        ["b0", "b1"].into_iter().for_each(|key| queue.add_as(Priority::Bulk, key));
        sleep(Duration::from_secs(1)).await;
        queue.add("new");
        sleep(Duration::from_secs(1)).await;
        shutdown.request();
    };
    tokio::join!(queue.run(4, &shutdown, pass), script);
    assert_eq!(started.into_inner().join(" "), "0 1 b0 new");
}

#[tokio::test(start_paused = true)]
async fn a_batch_waits_for_company_and_holds_no_more_than_its_size() {
    let (queue, shutdown, batches) = (Queue::new("test"), Shutdown::default(), RefCell::new(Vec::new()));
    let pass = |keys: Vec<Key>| {
        batches.borrow_mut().push(keys.join(""));
        async move { keys.iter().map(|_| Ok(None)).collect() }
    };
    let script = async {
        for key in ["a", "b", "c", "d"] {
            queue.add(key);
            sleep(Duration::from_millis(100)).await;
        }
        sleep(Duration::from_secs(9)).await;
        shutdown.request();
    };
    let batching = Batching { size: 3, wait: Duration::from_secs(1), workers: 2 };
    tokio::join!(queue.run_batches(batching, &shutdown, pass), script);
    assert_eq!(batches.into_inner(), ["abc", "d"]);
}

#[tokio::test(start_paused = true)]
async fn failures_back_off() {
    let queue = Queue::new("test");
    queue.add("a");
    let log = passes(&queue, true, sleep(Duration::from_mins(5))).await;
    assert!((15..20).contains(&log.len()), "{log:?}");
}

#[tokio::test(start_paused = true)]
async fn shutdown_finishes_running_passes_and_starts_no_more() {
    let (queue, began) = (Queue::new("test"), Instant::now());
    ["a", "b", "c"].into_iter().for_each(|key| queue.add(key));
    assert_eq!(passes(&queue, false, sleep(Duration::from_millis(100))).await.len(), 2);
    assert_eq!(began.elapsed(), Duration::from_secs(1));
}
