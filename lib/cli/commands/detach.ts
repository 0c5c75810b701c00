import { autoScaling } from '../../aws/auto-scaling.ts';
import { readSetting, requireSetting } from '../../core/settings.ts';
import { planDetach } from '../../operator/detach.ts';
import { type ChangeOptions, runChange } from '../policy-change.ts';
import { preferLocalFleet } from '../target.ts';

export function detach(options: ChangeOptions): Promise<void> {
  preferLocalFleet(options);
  const group = requireSetting('group', options.group, process.env);
  const aliasArn = readSetting('aliasArn', options.aliasArn, process.env);
  const service = autoScaling();
  return runChange(service, options, () => planDetach({ ...options, group, aliasArn }, service), {
    changed: 'Detached: a scale-in may now take a busy instance.',
    unchanged: 'No policy is attached.',
  });
}
