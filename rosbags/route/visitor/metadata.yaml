rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data:
    simulated: 'true'
    walk: 1700514800000000000-31f95998
    written_by: radiomap_ros
  duration:
    nanoseconds: 155801000000
  files:
  - duration:
      nanoseconds: 155801000000
    message_count: 13460
    path: visitor.mcap
    starting_time:
      nanoseconds_since_epoch: 1700514800000000000
  message_count: 13460
  relative_file_paths:
  - visitor.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 1700514800000000000
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 6232
    topic_metadata:
      name: /phone/imu/data
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: sensor_msgs/msg/Imu
      type_description_hash: 
        RIHS01_7d9a00ff131080897a5ec7e26e315954b8eae3353c3f995c55faf71574000b5b
  - message_count: 6232
    topic_metadata:
      name: /phone/imu/mag
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: sensor_msgs/msg/MagneticField
      type_description_hash: 
        RIHS01_e80f32f56a20486c9923008fc1a1db07bbb273cbbf6a5b3bfa00835ee00e4dff
  - message_count: 156
    topic_metadata:
      name: /phone/fix
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: sensor_msgs/msg/NavSatFix
      type_description_hash: 
        RIHS01_62223ab3fe210a15976021da7afddc9e200dc9ec75231c1b6a557fc598a65404
  - message_count: 780
    topic_metadata:
      name: /phone/illuminance
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: sensor_msgs/msg/Illuminance
      type_description_hash: 
        RIHS01_b954b25f452fcf81a91c9c2a7e3b3fd85c4c873d452aecb3cfd8fd1da732a22d
  - message_count: 52
    topic_metadata:
      name: /phone/wifi/scan
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: sensor_msgs/msg/PointCloud2
      type_description_hash: 
        RIHS01_9198cabf7da3796ae6fe19c4cb3bdd3525492988c70522628af5daa124bae2b5
  - message_count: 8
    topic_metadata:
      name: /phone/mark/point
      offered_qos_profiles:
      - avoid_ros_namespace_conventions: false
        deadline:
          nsec: 0
          sec: 0
        depth: 1000
        durability: volatile
        history: keep_last
        lifespan:
          nsec: 0
          sec: 0
        liveliness: automatic
        liveliness_lease_duration:
          nsec: 0
          sec: 0
        reliability: reliable
      serialization_format: cdr
      type: geometry_msgs/msg/PointStamped
      type_description_hash: 
        RIHS01_4c0296af86e01e562e9e0405d138a01537247580076c58ea38d7923ac1045897
  version: 9
