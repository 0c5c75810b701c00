import type { ScenarioFile } from './scenario.ts';

const drop = { instances: 60, desired: 33 };

/** The built-in workloads and a user's recorded jobs run with these. */
export const DEFAULT_SCALING = { scaling: { targetWait: '30s' }, launchTime: '90s' } as const;

function scaled(slots: number, jobs: Exclude<ScenarioFile['jobs'], string>): ScenarioFile {
  return { ...DEFAULT_SCALING, slots, jobs: { ...jobs, dailySwing: 0.8 }, duration: '3d' };
}

/** The scenarios that `idlefence simulate` knows by name. Each drop lasts until the slowest strategy has finished. */
export const BUILT_IN_SCENARIOS: Readonly<Record<string, ScenarioFile>> = {
  'scale-10m-1-slot': scaled(1, { median: '10m', sigma: 0.8, busySlots: 40 }),
  'scale-30m-4-slots': scaled(4, { median: '30m', sigma: 0.8, busySlots: 100 }),
  'scale-3h-4-slots': scaled(4, { median: '3h', sigma: 0.6, busySlots: 100 }),
  'scale-5m-batches': scaled(8, { median: '5m', sigma: 0.8, busySlots: 60, batch: { min: 1, max: 120 } }),
  'scale-20m-16-slots': scaled(16, { median: '20m', sigma: 0.8, busySlots: 300 }),
  '3h-1-slot': { ...drop, slots: 1, jobs: { length: '3h', sigma: 0.4, busySlots: 30 }, desired: 36, duration: '10h' },
  '3h-4-slots': { ...drop, slots: 4, jobs: { length: '3h', sigma: 0.4, busySlots: 96 }, duration: '14h' },
  '30m-4-slots': { ...drop, slots: 4, jobs: { length: '30m', sigma: 0.6, busySlots: 96 }, duration: '4h' },
  '5m-8-slots': { ...drop, slots: 8, jobs: { length: '5m', sigma: 0.8, busySlots: 192 }, duration: '3h' },
  'daily-cycle': { slots: 4, jobs: { length: '30m', sigma: 0.6, busySlots: 96, dailySwing: 0.6 }, duration: '24h' },
  'saturated-refresh': {
    instances: 30,
    slots: 2,
    jobs: { length: '90m', sigma: 0.3, busySlots: 72 },
    refresh: {},
    duration: '12h',
  },
  'rollout-12': {
    instances: 12,
    slots: 4,
    jobs: { length: '3h', busySlots: 38 },
    rollout: { surge: '100%' },
    duration: '12h',
  },
};

const NAMES = Object.keys(BUILT_IN_SCENARIOS);

/** Names that stand for several scenarios. */
export const SCENARIO_SETS = {
  scaling: NAMES.filter((name) => BUILT_IN_SCENARIOS[name]?.scaling),
  drops: NAMES.filter((name) => typeof BUILT_IN_SCENARIOS[name]?.desired === 'number'),
  all: NAMES,
};
