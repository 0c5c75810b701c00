// The agent's socket speaks HTTP, so that any language's standard library, or curl, is a client.
import type { Notice } from '../../core/notice.ts';

export const LONGEST_WAIT_MS = 60_000;

/** The body of `PUT /holds/ID`. */
export interface HoldRequest {
  readonly pid: number;
  /** What `/proc/self/ns/pid` links to. Without it, a pid from a container could be taken for another process. */
  readonly pidNamespace: string;
  readonly name?: string;
  /** Asks for the hold even on a cordoned instance, for work that has been accepted already. */
  readonly despiteCordon?: boolean;
}

/**
 * The query of `PUT /holds/ID` from `idlefence hold`, which marks all that it starts. It is `none` until the command runs,
 * and then `PID.START_TICKS`. It is no part of the body, since agents refuse a field that they do not know.
 */
export const COMMAND_PARAMETER = 'command';

/**
 * In the query of `PUT /holds/ID`, with no value: the hold is for one job, so its age and length help the policy choose.
 * A report says the same.
 */
export const JOB_PARAMETER = 'job';

/** In the query of `PUT /holds/ID`, with no value: the hold is for a runner, whose jobs each take a hold of their own. */
export const RUNNER_PARAMETER = 'runner';

/** In the query of `PUT /holds/ID`, with no value: the hold is for a service, and lasts whether or not that has jobs. */
export const SERVICE_PARAMETER = 'service';

/** In the query of `DELETE /holds/ID`: the number of the caller's user. Only root may then end another user's hold. */
export const USER_PARAMETER = 'uid';

/** The reply to a hold that is granted. */
export interface GrantedHold {
  /** The agent can see this process, so it need not be told again that the hold is in use. */
  readonly watched: boolean;
  /** What the agent does with the hold if this process exits and has not released it. Absent if it cannot see that. */
  readonly afterExit?: 'prove' | 'prove-and-clean-up';
}

/** The reply to `GET /state`, and to a hold that is refused. */
export interface AgentState {
  readonly state: Notice['why'] | 'open';
  readonly deadline?: Date | string;
}

export const toAgentState = (notice: Notice | undefined): AgentState => ({
  state: notice?.why ?? 'open',
  deadline: notice?.deadline,
});
