// Auto Scaling, as the stack's custom resources see it.
import type { AutoScaling } from '../core/group.ts';
import type { Member } from './leavers.ts';

export interface GroupFacts {
  /** Its minimum, maximum and desired size are all 0. */
  readonly closed: boolean;
  readonly undeletable: boolean;
  /** It keeps an instance running whose termination hook is abandoned. */
  readonly retains: boolean;
  readonly members: readonly Member[];
}

export interface Groups extends Pick<AutoScaling, 'terminationHooks' | 'extendHook' | 'completeHook' | 'terminate'> {
  describe(name: string): Promise<GroupFacts | undefined>;
  close(name: string): Promise<void>;
  setRetention(name: string, retains: boolean): Promise<void>;
}
