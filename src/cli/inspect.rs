//! What the commands that only look at a role have in common.

use clap::ValueEnum;

#[derive(clap::Args)]
#[group(id = "inspect")]
pub struct Flags {
    /// How the result is printed
    #[arg(short, long, value_name = "FORMAT", default_value = "text", global = true)]
    pub output: Output,
    /// Take the role, its flags, its variables and its mounted files from deployment/NAMESPACE/NAME, or from a
    /// daemonset, statefulset, job or pod. Flags that are given here replace the workload's
    #[arg(long, value_name = "WORKLOAD", global = true)]
    from: Option<String>,
    /// The workload's container, if several could be meant
    #[arg(long, value_name = "NAME", requires = "from", global = true)]
    container: Option<String>,
    /// Kubeconfig of the cluster that the workload is in [default: the role's, else KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE", requires = "from")]
    kubeconfig: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Output {
    Text,
    Json,
}
