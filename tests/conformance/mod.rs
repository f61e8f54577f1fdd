//! The same checks against every runtime.

mod changes;
mod life;
mod programs;
mod surroundings;

/// A test for each of a module's checks, on the subject that `$subject` makes.
macro_rules! checks {
    ($subject:expr, $module:ident: $($check:ident),+) => {$(
        #[tokio::test]
        async fn $check() -> anyhow::Result<()> {
            super::$module::$check(&$subject.await?).await
        }
    )+};
}

macro_rules! life {
    ($subject:expr) => {
        checks!($subject, life:
            an_instance_serves_and_is_measured_and_resized_as_it_runs,
            an_instance_stays_within_its_limits,
            the_next_daemon_adopts_an_instance_and_stopping_it_leaves_nothing,
            a_failed_start_says_why_and_leaves_nothing);
    };
}

macro_rules! changes {
    ($subject:expr) => {
        checks!($subject, changes: an_update_a_failed_update_and_a_drain_fail_no_request);
    };
}

/// A guest has an operating system of its own between the node and the application, so these are not for it.
macro_rules! surroundings {
    ($subject:expr) => {
        checks!($subject, surroundings:
            the_environment_is_clean_and_names_the_instances_place,
            secrets_reach_the_instance_but_not_the_nodes_disk,
            only_scratch_space_and_mounts_can_be_written_to,
            without_files_the_working_folder_is_read_only_too,
            an_ending_tells_a_status_from_a_signal_and_from_running_out_of_memory,
            an_instance_gains_no_privileges);
    };
}

macro_rules! programs {
    ($subject:expr) => {
        checks!($subject, programs:
            celery_finishes_its_task_as_it_is_stopped,
            a_server_behind_a_wrapper_has_time_to_stop,
            programs_that_look_up_their_user_find_it,
            what_python_prints_reaches_the_log_at_once,
            a_doubled_dollar_keeps_a_variables_name);
    };
}

mod process {
    use crate::harness::bench::Bench;

    life!(Bench::processes());
    changes!(super::changes::Versions::of_a_process());
    surroundings!(Bench::processes());
    programs!(Bench::processes());
}

mod container {
    use crate::harness::bench::Bench;

    life!(Bench::containers());
    changes!(super::changes::Versions::of_a_container());
    surroundings!(Bench::containers());
    programs!(super::programs::containers());
}

#[cfg(feature = "vm")]
mod vm {
    use std::sync::Arc;

    use bourse_node::runtime::{Launch, Runtime};

    use crate::harness::Result;
    use crate::vm::rig::{Rig, connect};

    impl super::life::Subject for Rig {
        async fn runtime(&self) -> Result<Arc<dyn Runtime>> {
            Ok(Arc::new(connect(&self.libvirtd).await?))
        }

        fn application(&self, settings: &str) -> Result<Launch> {
            self.launch(settings)
        }

        fn broken_application(&self) -> Result<Launch> {
            self.launch("vm.image = '/nowhere'")
        }

        async fn traces(&self, launch: &Launch) -> Result<String> {
            Rig::traces(self, launch).await
        }
    }

    life!(Rig::new());
    changes!(super::changes::Versions::of_a_guest());
}
